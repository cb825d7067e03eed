/* Marks what a shared library offers. Everything else in it is hidden. */
#ifdef _WIN32
#define SYSTEM_EXPORT __declspec(dllexport)
#else
#define SYSTEM_EXPORT __attribute__((visibility("default")))
#endif
