/* Preloaded into nvcc's tools. GCC and cicc map their heaps themselves, so no setting of glibc's reaches those. */
#define _GNU_SOURCE
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define HUGE_PAGE ((size_t)2 << 20)
#define PAGE 4096

static char *map(void *at, size_t length, int protection, int flags, int file, off_t offset) {
  return (char *)syscall(SYS_mmap, at, length, (long)protection, (long)flags, (long)file, offset);
}

void *mmap(void *at, size_t length, int protection, int flags, int file, off_t offset) {
  int is_heap = !at && (flags & ~MAP_NORESERVE) == (MAP_PRIVATE | MAP_ANONYMOUS);
  if (!is_heap || length < HUGE_PAGE || length > SIZE_MAX / 2 || length % PAGE)
    return map(at, length, protection, flags, file, offset);
  /* Only an aligned stretch can be a huge page, so take more and give back both ends. */
  char *wide = map(0, length + HUGE_PAGE, protection, flags, file, offset);
  if (wide == MAP_FAILED)
    return wide;
  size_t before = -(uintptr_t)wide % HUGE_PAGE;
  if (before)
    munmap(wide, before);
  munmap(wide + before + length, HUGE_PAGE - before);
  madvise(wide + before, length, MADV_HUGEPAGE);
  return wide + before;
}

void *mmap64(void *, size_t, int, int, int, off64_t) __attribute__((alias("mmap")));
