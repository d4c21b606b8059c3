#ifndef NETTENSORS_DEVICE_H
#define NETTENSORS_DEVICE_H

#include "core.h"

#endif
