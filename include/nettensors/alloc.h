#ifndef NETTENSORS_ALLOC_H
#define NETTENSORS_ALLOC_H

#include "core.h"

#endif
