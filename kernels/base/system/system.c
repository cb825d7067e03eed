/* What an exported library asks of its system. It is a part of vm/c/library.c. */

typedef enum { HUGE_PAGES, SMALL_PAGES, UNNEEDED } system_advice;

#ifdef _WIN32
#include <malloc.h>
#include <windows.h>
BOOLEAN NTAPI SystemFunction036(PVOID buffer, ULONG bytes); /* RtlGenRandom. */
__attribute__((weak)) int _fltused; /* Kernels name it, and only Microsoft's C library has it. */

static void *system_allocate(size_t bytes, size_t unit) { return _aligned_malloc(bytes, unit); }
static void system_release(void *memory) { _aligned_free(memory); }
static void system_give_way(void) { SwitchToThread(); }
static long system_process(void) { return 1; /* There are no forks. */ }
static int system_random(int64_t *word) { return SystemFunction036(word, sizeof *word); }

static void *system_map(size_t bytes, system_advice pages) {
    (void)pages;
    return VirtualAlloc(NULL, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

static void system_unmap(void *memory, size_t bytes) {
    (void)bytes, VirtualFree(memory, 0, MEM_RELEASE);
}
static void system_unmap_file(void *memory, size_t bytes) { (void)bytes, UnmapViewOfFile(memory); }

static void system_advise(void *memory, size_t bytes, system_advice advice) {
    if (advice == UNNEEDED) VirtualUnlock(memory, bytes); /* That takes it from the working set. */
}

static int system_map_file(const char *path, char **start, size_t *bytes, char *reason,
                           size_t room) {
    wchar_t wide[4096];
    LARGE_INTEGER size = {0};
    HANDLE file = INVALID_HANDLE_VALUE, section = NULL;
    if (MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, 4096))
        file = CreateFileW(wide, GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE, NULL,
                           OPEN_EXISTING, 0, NULL);
    int is_open = file != INVALID_HANDLE_VALUE && GetFileSizeEx(file, &size);
    if (is_open && size.QuadPart)
        section = CreateFileMappingW(file, NULL, PAGE_READONLY, 0, 0, NULL);
    if (section) *start = MapViewOfFile(section, FILE_MAP_READ, 0, 0, 0);
    DWORD code = GetLastError();
    snprintf(reason, room, "Windows error %lu", code);
    FormatMessageA(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, NULL, code, 0,
                   reason, (DWORD)room, NULL);
    reason[strcspn(reason, ".\r\n")] = 0;
    if (section) CloseHandle(section);
    if (file != INVALID_HANDLE_VALUE) CloseHandle(file);
    *bytes = (size_t)size.QuadPart;
    return is_open && (*start || !*bytes);
}

static void system_file_of(const void *address, char *path, size_t room) {
    wchar_t wide[4096];
    HMODULE module;
    DWORD how =
        GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    if (GetModuleHandleExW(how, address, &module) && GetModuleFileNameW(module, wide, 4096))
        if (!WideCharToMultiByte(CP_UTF8, 0, wide, -1, path, (int)room, NULL, NULL)) *path = 0;
    for (char *at = path; (at = strchr(at, '\\'));) *at = '/';
}

static int64_t system_usable_cores(void) { return GetActiveProcessorCount(ALL_PROCESSOR_GROUPS); }

static int64_t system_usable_bytes(void) {
    MEMORYSTATUSEX status = {.dwLength = sizeof status};
    return GlobalMemoryStatusEx(&status) ? (int64_t)status.ullTotalPhys : INT64_MAX;
}

#else
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define HUGE_PAGE (2 << 20)

static void *system_allocate(size_t bytes, size_t unit) {
    void *memory;
    return posix_memalign(&memory, unit, bytes) ? NULL : memory;
}

static void system_release(void *memory) { free(memory); }
static void system_give_way(void) { sched_yield(); }
static long system_process(void) { return getpid(); }

static int system_random(int64_t *word) {
    int file = open("/dev/urandom", O_RDONLY | O_CLOEXEC);
    int is_read = file >= 0 && read(file, word, sizeof *word) == sizeof *word;
    if (file >= 0) close(file);
    return is_read;
}

/* Linux starts a mapping on a huge page only if it ends on one too. */
static size_t mapped_size(size_t bytes) {
    return bytes < HUGE_PAGE ? bytes : ROUNDED(bytes, HUGE_PAGE);
}

static void system_unmap(void *memory, size_t bytes) { munmap(memory, mapped_size(bytes)); }
static void system_unmap_file(void *memory, size_t bytes) { munmap(memory, bytes); }

/* It covers the pages that lie wholly within the range. */
static void system_advise(void *memory, size_t bytes, system_advice advice) {
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE), first = ROUNDED((uintptr_t)memory, page);
    uintptr_t end = ((uintptr_t)memory + bytes) / page * page;
    if (advice == UNNEEDED && first < end) madvise((void *)first, end - first, MADV_DONTNEED);
#ifdef MADV_HUGEPAGE
    if (advice != UNNEEDED && bytes >= HUGE_PAGE)
        madvise((void *)first, end - first, advice == HUGE_PAGES ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
#endif
}

static void *system_map(size_t bytes, system_advice pages) {
    void *memory =
        mmap(NULL, mapped_size(bytes), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (memory == MAP_FAILED) return NULL;
    system_advise(memory, mapped_size(bytes), pages);
    return memory;
}

static int system_map_file(const char *path, char **start, size_t *bytes, char *reason,
                           size_t room) {
    struct stat status;
    void *memory = MAP_FAILED;
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file >= 0 && !fstat(file, &status)) {
        errno = S_ISDIR(status.st_mode) ? EISDIR : ENODEV;
        *bytes = (size_t)status.st_size;
        if (S_ISREG(status.st_mode))
            memory = *bytes ? mmap(NULL, *bytes, PROT_READ, MAP_SHARED, file, 0) : NULL;
    }
    if (memory == MAP_FAILED) snprintf(reason, room, "%s", strerror(errno));
    else *start = memory;
    if (file >= 0) close(file);
    return memory != MAP_FAILED;
}

static int64_t installed_bytes(void) {
    int64_t pages = sysconf(_SC_PHYS_PAGES);
    return pages > 0 ? pages * sysconf(_SC_PAGESIZE) : INT64_MAX;
}

#ifdef __APPLE__
#include <dlfcn.h>

static void system_file_of(const void *address, char *path, size_t room) {
    Dl_info found;
    if (dladdr(address, &found)) snprintf(path, room, "%s", found.dli_fname);
}

static int64_t system_usable_cores(void) { return MAX(sysconf(_SC_NPROCESSORS_ONLN), 1); }
static int64_t system_usable_bytes(void) { return installed_bytes(); }

#else
#include <sys/auxv.h>

/* Unlike `dladdr`, this gives a whole path for the program too. */
static void system_file_of(const void *address, char *path, size_t room) {
    char line[4200];
    FILE *maps = fopen("/proc/self/maps", "re");
    while (maps && fgets(line, sizeof line, maps)) {
        char *rest, *name = strchr(line, '/');
        uintptr_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, NULL, 16);
        if (name && start <= (uintptr_t)address && (uintptr_t)address < end) {
            snprintf(path, room, "%s", name);
            break;
        }
    }
    if (maps) fclose(maps);
}

/* How many numbers it has found at the start of a cgroup's file. */
static int read_numbers(const char *folder, const char *name, long long *first, long long *second) {
    char path[1200];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    int count = file ? fscanf(file, "%lld %lld", first, second) : 0;
    if (file) fclose(file);
    return MAX(count, 0);
}

/* The least that the process's cgroup and its ancestors allow, in either version's layout. */
static int64_t cgroup_limit(int is_for_cores, int64_t least) {
    char line[1024], folder[1100];
    FILE *groups = fopen("/proc/self/cgroup", "re");
    while (groups && fgets(line, sizeof line, groups)) {
        char *controllers = strchr(line, ':'),
             *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group) continue;
        *group++ = 0;
        if (*controllers && !strstr(controllers, is_for_cores ? "cpu" : "memory")) continue;
        for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
            long long amount = 0, period = 1, other;
            *end = 0;
            snprintf(folder, sizeof folder, "/sys/fs/cgroup/%s%s", controllers, group);
            if (!*controllers)
                read_numbers(folder, is_for_cores ? "cpu.max" : "memory.max", &amount, &period);
            else if (!is_for_cores) read_numbers(folder, "memory.limit_in_bytes", &amount, &other);
            else if (read_numbers(folder, "cpu.cfs_period_us", &period, &other))
                read_numbers(folder, "cpu.cfs_quota_us", &amount, &other);
            if (amount > 0 && period > 0) least = MIN(least, (amount - 1) / period + 1);
        }
    }
    if (groups) fclose(groups);
    return least;
}

static int64_t system_usable_cores(void) {
    cpu_set_t allowed;
    int is_known = !sched_getaffinity(0, sizeof allowed, &allowed);
    return cgroup_limit(1, is_known ? CPU_COUNT(&allowed) : MAX(sysconf(_SC_NPROCESSORS_ONLN), 1));
}

static int64_t system_usable_bytes(void) { return cgroup_limit(0, installed_bytes()); }
#endif
#endif

/* Writes the folder of the library or program that holds `address`, and gives its length. */
static size_t system_folder_of(const void *address, char *path, size_t room) {
    *path = 0;
    system_file_of(address, path, room);
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash - path) + 1 : 0;
}

#ifdef __x86_64__
#include <cpuid.h>

/* Those that the CPU has, and whose registers the system saves. */
static uint32_t system_cpu_features(void) {
    unsigned basic = 0, extended = 0, b7 = 0, c7 = 0, a71 = 0, saved = 0, other;
    __get_cpuid(1, &other, &other, &basic, &other);
    __get_cpuid(0x80000001, &other, &other, &extended, &other);
    if (__get_cpuid_count(7, 0, &saved, &b7, &c7, &other) && saved)
        __get_cpuid_count(7, 1, &a71, &other, &other, &other);
    saved = 0;
    if (basic >> 27 & 1) __asm__("xgetbv" : "=a"(saved), "=d"(other) : "c"(0));
    unsigned avx = (saved & 0x6) == 0x6 ? ~0u : 0, avx512 = (saved & 0xE6) == 0xE6 ? ~0u : 0;
#ifdef __APPLE__
    avx512 = avx; /* It saves those registers from their first use on. */
#endif
#define HAS(word, bit, feature) ((word) >> (bit)&1 ? FEATURE_##feature : 0)
    return HAS(basic, 0, SSE3) | HAS(basic, 9, SSSE3) | HAS(basic, 13, CX16) |
           HAS(basic, 19, SSE4_1) | HAS(basic, 20, SSE4_2) | HAS(basic, 22, MOVBE) |
           HAS(basic, 23, POPCNT) | HAS(extended, 5, LZCNT) | HAS(b7, 3, BMI) | HAS(b7, 8, BMI2) |
           HAS(basic & avx, 12, FMA) | HAS(basic & avx, 28, AVX) | HAS(basic & avx, 29, F16C) |
           HAS(b7 & avx, 5, AVX2) | HAS(a71 & avx, 4, AVXVNNI) | HAS(b7 & avx512, 16, AVX512F) |
           HAS(b7 & avx512, 17, AVX512DQ) | HAS(b7 & avx512, 28, AVX512CD) |
           HAS(b7 & avx512, 30, AVX512BW) | HAS(b7 & avx512, 31, AVX512VL) |
           HAS(c7 & avx512, 11, AVX512VNNI);
}
#else
static uint32_t system_cpu_features(void) {
#ifdef __APPLE__
    int has_dot = 1; /* Every Mac does. */
#else
    int has_dot = getauxval(AT_HWCAP) >> 20 & 1;
#endif
    return FEATURE_NEON | (has_dot ? FEATURE_DOTPROD : 0);
}
#endif
