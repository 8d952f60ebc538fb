/* The main() of the C tests. */
#ifndef KILN_TEST_C_API_ON_THREADS_H_
#define KILN_TEST_C_API_ON_THREADS_H_

#ifdef __cplusplus
extern "C" {
#endif

/* Runs `tests`, which counts its failures: once, or with --eight-threads on so many at the same
 * time, which then race to make the library's first call too. Gives the exit code. */
/* NOLINTNEXTLINE(modernize-redundant-void-arg): C needs it. */
int run_on_threads(int (*tests)(void), int argc, char** argv);

#ifdef __cplusplus
}
#endif

#endif /* KILN_TEST_C_API_ON_THREADS_H_ */
