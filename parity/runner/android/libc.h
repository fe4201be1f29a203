/* What runner.c uses of Android's C library, so that it compiles without the NDK's headers. All are there from API 23. */
#include <stddef.h>

typedef struct FILE FILE;
struct timespec { long tv_sec, tv_nsec; };
extern FILE *stdout, *stderr;

#define EOF (-1)
#define _IOLBF 1
#define CLOCK_MONOTONIC 1
#ifdef __LP64__
#define RTLD_NOW 2
#define RTLD_GLOBAL 0x100
#else /* 32-bit Android numbers these in its own way. */
#define RTLD_NOW 0
#define RTLD_GLOBAL 2
#endif

void *dlopen(const char *, int);
void *dlsym(void *, const char *);
char *dlerror(void);

FILE *fopen(const char *, const char *);
size_t fread(void *, size_t, size_t, FILE *);
size_t fwrite(const void *, size_t, size_t, FILE *);
int fgetc(FILE *);
int fputc(int, FILE *);
int fclose(FILE *);
int setvbuf(FILE *, char *, int, size_t);
int printf(const char *, ...);
int fprintf(FILE *, const char *, ...);
int snprintf(char *, size_t, const char *, ...);
void perror(const char *);

int atoi(const char *);
long strtol(const char *, char **, int);
int strcmp(const char *, const char *);
char *strdup(const char *);
void free(void *);
int clock_gettime(int, struct timespec *);
_Noreturn void exit(int);
