/* A mutex held until the end of a scope. */
#pragma once

#include <pthread.h>

#include "base/cleanup.h"

#define GUARD(mutex) AUTO(guard_leave) __attribute__((unused)) pthread_mutex_t *guard_ = guard_enter(mutex)

static inline pthread_mutex_t *guard_enter(pthread_mutex_t *mutex)
{
	pthread_mutex_lock(mutex);
	return mutex;
}

static inline void auto_guard_leave(pthread_mutex_t **mutex)
{
	pthread_mutex_unlock(*mutex);
}
