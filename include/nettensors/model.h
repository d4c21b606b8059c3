#ifndef NETTENSORS_MODEL_H
#define NETTENSORS_MODEL_H

#include "core.h"

#endif
