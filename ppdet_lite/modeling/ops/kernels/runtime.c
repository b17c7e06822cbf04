/* The thread pool, and the functions that native.py calls when it loads a library.
 *
 * Unlike an OpenMP team, the caller waits only for tasks that were started, never for a thread
 * that has yet to be scheduled, so sharing the cores with loader workers costs little. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

#include "common.h"

#ifdef __GLIBC__
#include <malloc.h>
#include <sys/mman.h>
#endif

enum {
    OPERATIONS_PER_THREAD = 1 << 15, /* less work is faster than waking a thread */
    YIELDS_BEFORE_SLEEP = 400,       /* covers the Python code between two kernels */
};

static atomic_int wanted_threads = 1;
static pthread_key_t memory_key; /* frees a thread's task memory when it ends */

static struct Pool {
    pthread_mutex_t in_use, lock;
    pthread_cond_t posted, finished;
    int workers, threads;
    Task *run;
    const void *job;
    idx tasks;
    _Atomic idx unclaimed, unfinished;
} pool;

static void reset_pool(void) {
    memset(&pool, 0, sizeof pool);
    pthread_mutex_init(&pool.in_use, NULL);
    pthread_mutex_init(&pool.lock, NULL);
    pthread_cond_init(&pool.posted, NULL);
    pthread_cond_init(&pool.finished, NULL);
}

/* A forked child has none of the workers; it starts its own if it needs them. */
__attribute__((constructor)) static void create_pool(void) {
    reset_pool();
    pthread_atfork(NULL, NULL, reset_pool);
    pthread_key_create(&memory_key, free);
}

/* Entered and left with the lock held. */
static void run_tasks(int thread) {
    while (pool.unclaimed && thread < pool.threads) {
        idx task = pool.tasks - pool.unclaimed--;
        pthread_mutex_unlock(&pool.lock);
        pool.run(pool.job, task, thread);
        pthread_mutex_lock(&pool.lock);
        if (--pool.unfinished == 0) pthread_cond_signal(&pool.finished);
    }
}

static void *work(void *number) {
    int thread = (int)(intptr_t)number;
    for (;;) {
        for (int i = 0; i < YIELDS_BEFORE_SLEEP && !pool.unclaimed; i++) sched_yield();
        pthread_mutex_lock(&pool.lock);
        while (!pool.unclaimed || thread >= pool.threads) pthread_cond_wait(&pool.posted, &pool.lock);
        run_tasks(thread);
        pthread_mutex_unlock(&pool.lock);
    }
    return NULL;
}

static void start_workers(int count) {
    sigset_t all, previous; /* Signals are for Python's threads. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_t worker;
    while (pool.workers < count &&
           !pthread_create(&worker, NULL, work, (void *)(intptr_t)(pool.workers + 1))) {
        pthread_detach(worker);
        pool.workers++;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

void parallel_for(int threads, idx tasks, Task *run, const void *job) {
    if (threads < 2 || tasks < 2 || pthread_mutex_trylock(&pool.in_use)) {
        for (idx task = 0; task < tasks; task++) run(job, task, 0);
        return;
    }
    if (pool.workers < threads - 1) start_workers(threads - 1);
    pthread_mutex_lock(&pool.lock);
    pool.run = run, pool.job = job, pool.threads = threads;
    pool.unclaimed = pool.unfinished = pool.tasks = tasks;
    pthread_cond_broadcast(&pool.posted);
    run_tasks(0);
    pthread_mutex_unlock(&pool.lock);

    for (int i = 0; i < YIELDS_BEFORE_SLEEP && pool.unfinished; i++) sched_yield();
    pthread_mutex_lock(&pool.lock);
    while (pool.unfinished) pthread_cond_wait(&pool.finished, &pool.lock);
    pthread_mutex_unlock(&pool.lock);
    pthread_mutex_unlock(&pool.in_use);
}

float *task_memory(idx floats, _Atomic int *failed) {
    static _Thread_local idx capacity;
    float *memory = pthread_getspecific(memory_key);
    if (floats > capacity) {
        free(memory);
        pthread_setspecific(memory_key, memory = allocate(floats));
        capacity = memory ? floats : 0;
    }
    if (!memory) *failed = 1;
    return memory;
}

int threads_for(idx operations) {
    int wanted = wanted_threads;
    return MIN(wanted, 1 + operations / OPERATIONS_PER_THREAD);
}

EXPORT void set_threads(int count) { wanted_threads = MAX(count, 1); }

EXPORT int get_threads(void) { return wanted_threads; }

EXPORT void keep_freed_memory(void) {
#ifdef __GLIBC__
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, INT32_MAX);
#endif
}

EXPORT void prefer_huge_pages(float *tensor, size_t floats) {
#ifdef __GLIBC__
    madvise((void *)((uintptr_t)tensor & -4096), floats * sizeof(float), MADV_HUGEPAGE);
#endif
}

/* Increase this, and native.py's, whenever an exported function changes. */
EXPORT int interface_version(void) { return 5; }

/* The floats in the widest vectors that the processor has and a library is built for. */
EXPORT int processor_lanes(void) {
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 4;
    return __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") ? 16 : 8;
#else
    return 4;
#endif
}
