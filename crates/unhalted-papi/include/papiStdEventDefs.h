/* Some programs include the presets by this name. SPDX-License-Identifier: MIT OR Apache-2.0 */
#include "papi.h"
