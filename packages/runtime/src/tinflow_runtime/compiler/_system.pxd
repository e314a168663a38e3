# What plans and the thread pool use of the C compiler and of POSIX.
from libc.stdint cimport int64_t

ctypedef void (*KernelFunction)(int64_t*, int64_t*, int64_t, int64_t, int64_t, int64_t, int64_t) noexcept nogil
ctypedef void (*Hint)() noexcept nogil

cdef extern from * nogil:
    int SEQUENTIAL "__ATOMIC_SEQ_CST"
    int64_t atomic_load "__atomic_load_n"(int64_t*, int)
    void atomic_store "__atomic_store_n"(int64_t*, int64_t, int)
    int64_t atomic_add "__atomic_fetch_add"(int64_t*, int64_t, int)
    int64_t atomic_swap "__atomic_exchange_n"(int64_t*, int64_t, int)

cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_t:
        pass
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_cond_t:
        pass
    int pthread_create(pthread_t*, void*, void* (*)(void*) noexcept nogil, void*)
    int pthread_detach(pthread_t)
    int pthread_mutex_init(pthread_mutex_t*, void*)
    int pthread_mutex_lock(pthread_mutex_t*)
    int pthread_mutex_unlock(pthread_mutex_t*)
    int pthread_cond_init(pthread_cond_t*, void*)
    int pthread_cond_wait(pthread_cond_t*, pthread_mutex_t*)
    int pthread_cond_broadcast(pthread_cond_t*)
