// This is C rather than C++ so that tenon links no libstdc++: the system's, once loaded, would
// shut out the newer one that a conda build of ONNX Runtime brings.

#include "pool.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

enum {
  ALIGNMENT = 64,          // what ONNX Runtime's vector kernels expect
  MAPPED = 64 << 10,       // a host block this large is a mapping, so freeing it gives it back
  HUGE_PAGE = 2 << 20,
  IDLE_FLOOR = 4 << 20,    // this much may always stay idle, if the budget allows
  STEPS = 4,               // size classes to each doubling
  CLASSES = 48 * STEPS,
  BUCKETS = 4096,
};

typedef struct block {
  void* address;
  size_t capacity, size;  // size is what was asked for, and what counts against the budget
  int lane;
  struct block* next;  // in its bucket while live, in its shelf while idle
} block;

typedef struct {
  block* top;     // idle blocks, each at least the size of the class
  uint64_t used;  // the pool's clock when one was last put or taken
} shelf;

typedef struct {
  OrtAllocator allocator;
  tenon_pool* pool;
  shelf shelves[CLASSES];
} lane;

struct tenon_pool {
  const OrtMemoryInfo* info;
  tenon_source source;
  int64_t budget;
  pthread_mutex_t lock;  // guards all below
  tenon_usage usage;
  int64_t base, high;  // usage.live at the last trim, and its most since
  uint64_t clock;
  bool closed;
  lane lanes[TENON_LANES];
  block* buckets[BUCKETS];  // live blocks by address, as a GPU's can carry no header
};

static _Thread_local tenon_pool* load_pool;
static _Thread_local int64_t load_bytes;

static size_t round_up(size_t n, size_t unit) { return (n + unit - 1) / unit * unit; }
static size_t class_size(int c) { return ((size_t)ALIGNMENT / STEPS << c / STEPS) * (STEPS + c % STEPS); }

// class_of is the largest class that is no larger than n, which is at least ALIGNMENT.
static int class_of(size_t n) {
  int doublings = 63 - __builtin_clzll(n / ALIGNMENT);
  return doublings * STEPS + (n / (ALIGNMENT / STEPS) >> doublings) - STEPS;
}

static block** bucket(tenon_pool* p, void* address) {
  return &p->buckets[((uint64_t)(uintptr_t)address * 0x9E3779B97F4A7C15u >> 40) % BUCKETS];
}

// Where blocks come from.

static void* map(size_t bytes) {
  size_t slack = bytes >= HUGE_PAGE ? HUGE_PAGE : 0;
  char* start = mmap(NULL, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (start == MAP_FAILED) return NULL;
  if (!slack) return start;
  char* aligned = (char*)round_up((uintptr_t)start, HUGE_PAGE);
  if (aligned > start) munmap(start, aligned - start);
  munmap(aligned + bytes, start + slack - aligned);
#ifdef MADV_HUGEPAGE
  madvise(aligned, bytes, MADV_HUGEPAGE);
#endif
  return aligned;
}

static block* obtain(tenon_pool* p, size_t capacity) {
  void* address = NULL;
  if (p->source.alloc) {
    if (p->source.set_context(p->source.context) || p->source.alloc(&address, capacity)) return NULL;
  } else if (capacity >= MAPPED) {
    if (!(address = map(capacity))) return NULL;
  } else if (posix_memalign(&address, ALIGNMENT, capacity)) {
    return NULL;
  }
  block* b = malloc(sizeof *b);
  if (!b) abort();
  *b = (block){.address = address, .capacity = capacity};
  return b;
}

// give_back frees a list of blocks. That can be slow, so the lock is not held.
static void give_back(tenon_pool* p, block* list) {
  for (block *b = list, *next; b; b = next) {
    next = b->next;
    if (p->source.alloc) {
      if (!p->source.set_context(p->source.context)) p->source.free(b->address);
    } else if (b->capacity >= MAPPED) {
      munmap(b->address, b->capacity);
    } else {
      free(b->address);
    }
    free(b);
  }
}

// Idle blocks. These functions need the lock.

// idle_limit lets a host keep twice what its runs swing by, as a run's blocks do not all fit each
// other. Freeing on a GPU stalls it, so it keeps all that the budget allows.
static int64_t idle_limit(tenon_pool* p) {
  int64_t most = p->source.alloc ? p->budget : p->base + 2 * (p->high - p->base) + IDLE_FLOOR;
  return p->closed ? 0 : (most < p->budget ? most : p->budget) - p->usage.live;
}

// evict lists the least recently used blocks, until no more than limit bytes are idle.
static block* evict(tenon_pool* p, int64_t limit) {
  block* list = NULL;
  while (p->usage.idle > 0 && p->usage.idle > limit) {
    shelf* oldest = NULL;
    for (lane* l = p->lanes; l < p->lanes + TENON_LANES; l++)
      for (shelf* s = l->shelves; s < l->shelves + CLASSES; s++)
        if (s->top && (!oldest || s->used < oldest->used)) oldest = s;
    block* b = oldest->top;
    oldest->top = b->next;
    p->usage.idle -= b->capacity;
    b->next = list;
    list = b;
  }
  return list;
}

// reuse takes an idle block of the given capacity or, unless exact, of up to twice that.
static block* reuse(lane* l, size_t capacity, bool exact) {
  int first = class_of(capacity), last = exact ? first : first + STEPS;
  for (shelf* s = &l->shelves[first]; s <= &l->shelves[last]; s++) {
    block* b = s->top;
    if (!b || b->capacity < capacity || (exact && b->capacity != capacity)) continue;
    s->top = b->next;
    s->used = ++l->pool->clock;
    l->pool->usage.idle -= b->capacity;
    return b;
  }
  return NULL;
}

static void count(tenon_pool* p, int64_t bytes) {
  p->usage.live += bytes;
  if (p->usage.live > p->usage.peak) p->usage.peak = p->usage.live;
  if (p->usage.live > p->high) p->high = p->usage.live;
  if (load_pool != p) return;
  load_bytes += bytes;
  p->usage.loading += bytes;
}

// admit counts the bytes if the budget has room. Packing a weight holds two copies of it for a
// moment; that must fail neither the load nor the runs beside it.
static bool admit(tenon_pool* p, size_t bytes) {
  bool fits = bytes < class_size(CLASSES - 2 * STEPS) &&
              (load_pool == p || p->usage.live - p->usage.loading + (int64_t)bytes <= p->budget);
  if (fits) count(p, bytes);
  else p->usage.refused = bytes;
  return fits;
}

// The allocator.

// ONNX Runtime crashes on a null block, but turns std::bad_alloc into the error of one call.
static void* refuse(void) {
  void (*throw_bad_alloc)(void) = tenon_symbol("_ZSt17__throw_bad_allocv");
  if (throw_bad_alloc) throw_bad_alloc();
  return NULL;
}

static size_t capacity_for(size_t size, bool exact) {
  size_t capacity = round_up(size, ALIGNMENT);
  int c = class_of(capacity);
  if (!exact && class_size(c) < capacity) capacity = class_size(c + 1);
  return capacity < MAPPED ? capacity : round_up(capacity, getpagesize());
}

static void* pool_alloc(OrtAllocator* allocator, size_t size) {
  if (size == 0) return NULL;
  lane* l = (lane*)allocator;
  tenon_pool* p = l->pool;
  bool exact = load_pool == p;
  pthread_mutex_lock(&p->lock);
  if (!admit(p, size)) {
    pthread_mutex_unlock(&p->lock);
    return refuse();
  }
  size_t capacity = capacity_for(size, exact);
  // A load writes weights from outside the compute stream, so on a GPU it takes fresh blocks. On a
  // host it first frees the weights that it has packed, to keep its peak down.
  bool gpu = p->source.alloc;
  block* b = exact && gpu ? NULL : reuse(l, capacity, exact);
  if (!b) {
    block* spare = evict(p, exact && !gpu && capacity >= MAPPED ? 0 : idle_limit(p));
    pthread_mutex_unlock(&p->lock);
    give_back(p, spare);
    if (!(b = obtain(p, capacity))) {
      tenon_pool_trim(p);
      b = obtain(p, capacity_for(size, true));
    }
    pthread_mutex_lock(&p->lock);
  }
  if (b) {
    b->size = size;
    b->lane = l - p->lanes;
    b->next = *bucket(p, b->address);
    *bucket(p, b->address) = b;
  } else {
    count(p, -(int64_t)size);
    p->usage.refused = size;
  }
  pthread_mutex_unlock(&p->lock);
  return b ? b->address : refuse();
}

static void pool_free(OrtAllocator* allocator, void* address) {
  if (!address) return;
  tenon_pool* p = ((lane*)allocator)->pool;
  pthread_mutex_lock(&p->lock);
  block** link = bucket(p, address);
  while ((*link)->address != address) link = &(*link)->next;
  block* b = *link;
  *link = b->next;
  count(p, -(int64_t)b->size);
  shelf* s = &p->lanes[b->lane].shelves[class_of(b->capacity)];
  b->next = s->top;
  s->top = b;
  s->used = ++p->clock;
  p->usage.idle += b->capacity;
  block* spare = evict(p, idle_limit(p));
  pthread_mutex_unlock(&p->lock);
  give_back(p, spare);
}

static const OrtMemoryInfo* pool_info(const OrtAllocator* allocator) { return ((const lane*)allocator)->pool->info; }

// A pool's own record is never freed, because a value may outlive its device.
tenon_pool* tenon_pool_new(const OrtMemoryInfo* info, int64_t budget, tenon_source source) {
  tenon_pool* p = calloc(1, sizeof *p);
  if (!p) abort();
  p->info = info;
  p->source = source;
  p->budget = budget;
  pthread_mutex_init(&p->lock, NULL);
  for (lane* l = p->lanes; l < p->lanes + TENON_LANES; l++) {
    l->allocator = (OrtAllocator){1, pool_alloc, pool_free, pool_info};
    l->pool = p;
  }
  return p;
}

OrtAllocator* tenon_pool_lane(tenon_pool* p, int lane) {
  return &p->lanes[p->source.alloc ? lane : TENON_LANE_COMPUTE].allocator;
}

tenon_usage tenon_pool_usage(tenon_pool* p) {
  pthread_mutex_lock(&p->lock);
  tenon_usage usage = p->usage;
  pthread_mutex_unlock(&p->lock);
  return usage;
}

bool tenon_pool_charge(tenon_pool* p, int64_t bytes) {
  pthread_mutex_lock(&p->lock);
  bool fits = true;
  if (bytes > 0) fits = admit(p, bytes);
  else count(p, bytes);
  pthread_mutex_unlock(&p->lock);
  return fits;
}

void tenon_pool_reset_peak(tenon_pool* p) {
  pthread_mutex_lock(&p->lock);
  p->usage.peak = p->usage.live;
  pthread_mutex_unlock(&p->lock);
}

void tenon_pool_trim(tenon_pool* p) {
  pthread_mutex_lock(&p->lock);
  p->base = p->high = p->usage.live;
  block* spare = evict(p, 0);
  pthread_mutex_unlock(&p->lock);
  give_back(p, spare);
}

void tenon_pool_close(tenon_pool* p) {
  pthread_mutex_lock(&p->lock);
  p->closed = true;
  pthread_mutex_unlock(&p->lock);
  tenon_pool_trim(p);
}

void tenon_pool_begin_load(tenon_pool* p) {
  load_pool = p;
  load_bytes = 0;
}

int64_t tenon_pool_end_load(tenon_pool* p) {
  pthread_mutex_lock(&p->lock);
  p->usage.loading -= load_bytes;
  pthread_mutex_unlock(&p->lock);
  load_pool = NULL;
  return load_bytes;
}

// Left alone, glibc serves blocks of up to 32 MiB from heaps that it seldom shrinks, and the weights
// that an optimiser has rewritten leave holes there as large as themselves.
void tenon_heap_tune(void) {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, 1 << 20);
  mallopt(M_TRIM_THRESHOLD, 4 << 20);
#endif
}

int64_t tenon_heap_bytes(void) {
#if defined(__GLIBC__) && (__GLIBC__ > 2 || __GLIBC_MINOR__ >= 33)
  return mallinfo2().hblkhd;
#else
  return 0;
#endif
}

void tenon_heap_trim(void) {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}
