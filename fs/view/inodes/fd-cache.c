#include "fs/view/inodes/fd-cache.h"

#include "base/guard.h"
#include "fs/view/common/polling.h"

struct fd_cache {
	pthread_mutex_t lock;
	struct list recent; /* the least recently used first */
	size_t count, capacity;
};

struct pin *pin_new(int fd)
{
	struct pin *pin = calloc(1, sizeof(*pin));

	if (!pin) {
		close(fd);
		return NULL;
	}
	pin->fd = fd;
	pin->refs = 1;
	return pin;
}

void pin_put(struct pin *pin)
{
	if (pin && atomic_fetch_sub(&pin->refs, 1) == 1) {
		if (!pin->may_linger || !polling_close_later(pin->fd))
			close(pin->fd);
		free(pin);
	}
}

struct fd_cache *fd_cache_new(size_t capacity)
{
	struct fd_cache *cache = calloc(1, sizeof(*cache));

	if (!cache)
		return NULL;
	pthread_mutex_init(&cache->lock, NULL);
	list_init(&cache->recent);
	cache->capacity = capacity;
	return cache;
}

/* Hands the cache's reference to the caller. NULL gives NULL. */
static struct pin *pin_evict(struct fd_cache *cache, struct pin *pin)
{
	if (pin) {
		list_remove(&pin->recent);
		pin->inode->pin = NULL;
		cache->count--;
	}
	return pin;
}

struct pin *fd_cache_get(struct fd_cache *cache, struct inode *inode)
{
	GUARD(&cache->lock);
	struct pin *pin = inode->pin;

	if (pin) {
		pin->refs++;
		list_remove(&pin->recent);
		list_append(&cache->recent, &pin->recent);
	}
	return pin;
}

void fd_cache_add(struct fd_cache *cache, struct inode *inode, struct pin *pin)
{
	struct pin *oldest = NULL;

	pthread_mutex_lock(&cache->lock);
	if (!inode->pin) {
		pin->refs++;
		pin->inode = inode;
		inode->pin = pin;
		list_append(&cache->recent, &pin->recent);
		if (++cache->count > cache->capacity)
			oldest = pin_evict(cache, LIST_FRONT(&cache->recent, struct pin, recent));
	}
	pthread_mutex_unlock(&cache->lock);
	pin_put(oldest);
}

void fd_cache_drop(struct fd_cache *cache, struct inode *inode)
{
	struct pin *pin;

	pthread_mutex_lock(&cache->lock);
	pin = pin_evict(cache, inode->pin);
	pthread_mutex_unlock(&cache->lock);
	pin_put(pin);
}

void fd_cache_clear(struct fd_cache *cache)
{
	for (size_t i = 0; i < cache->capacity; i++) {
		struct pin *pin;

		pthread_mutex_lock(&cache->lock);
		pin = pin_evict(cache, LIST_FRONT(&cache->recent, struct pin, recent));
		pthread_mutex_unlock(&cache->lock);
		if (!pin)
			return;
		pin_put(pin);
	}
}
