// A pool is one device's memory: it counts, enforces a budget, and keeps freed blocks for the next run.

#pragma once

#include "api.h"

typedef struct tenon_pool tenon_pool;

// The CUDA driver's functions, and the context to call them in. All zero is host memory.
typedef struct {
  void* context;
  int (*set_context)(void* context);
  int (*alloc)(void** address, size_t bytes);
  int (*free)(void* address);
} tenon_source;

typedef struct {
  int64_t live, peak, idle;
  int64_t loading;  // the part of live that belongs to loads under way
  int64_t refused;  // the size of the last allocation that failed
} tenon_usage;

// Kernels still queued on a GPU may use a block that their run has freed. That is safe for later
// kernels of the same stream but not for a copy on another, so each lane reuses only its own blocks.
enum { TENON_LANE_COMPUTE, TENON_LANE_COPY, TENON_LANES };

tenon_pool* tenon_pool_new(const OrtMemoryInfo* info, int64_t budget, tenon_source source);
OrtAllocator* tenon_pool_lane(tenon_pool* pool, int lane);
tenon_usage tenon_pool_usage(tenon_pool* pool);
bool tenon_pool_charge(tenon_pool* pool, int64_t bytes);
void tenon_pool_reset_peak(tenon_pool* pool);
void tenon_pool_trim(tenon_pool* pool);
void tenon_pool_close(tenon_pool* pool);

// Between these two, the calling thread is loading a session: what it takes from the pool is sized
// exactly, and is held to the budget only at the end. The second returns how much it kept.
void tenon_pool_begin_load(tenon_pool* pool);
int64_t tenon_pool_end_load(tenon_pool* pool);

// The C heap, outside every pool. Its bytes are those of its large blocks, or 0 where the C library does not say.
void tenon_heap_tune(void);
int64_t tenon_heap_bytes(void);
void tenon_heap_trim(void);
