/* The parts of workfs.json that are read in files of their own. */
#pragma once

#include "sched/config/reader.h"

/* Fills a struct network_config. */
extern const struct key network_keys[];

/* Makes a struct credentials, and reads no secret. */
read_fn read_credentials;
