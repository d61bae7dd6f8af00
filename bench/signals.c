/* usage: caller WORK SECONDS. Prints how many trapped calls it made, and how many got EINTR. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static long calls, interrupted;

static void tick(int number) {}

static double now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static int must_retry(int result)
{
	calls++;
	if (result >= 0)
		return 0;
	if (errno != EINTR) {
		perror("caller");
		exit(1);
	}
	interrupted++;
	return 1;
}

static void compute(double seconds)
{
	for (double end = now() + seconds; now() < end;)
		;
}

static void save(const char *name)
{
	int file;
	while (must_retry(file = open(name, O_WRONLY | O_CREAT | O_EXCL, 0644)))
		;
	if (write(file, "x", 1) != 1 || close(file))
		exit(1);
	while (must_retry(unlink(name)))
		;
}

int main(int count, char **arguments)
{
	const char *work = arguments[1];
	double end = now() + atof(arguments[2]);
	struct sigaction action = { .sa_handler = tick };
	struct itimerval timer = { { 0, 1000 }, { 0, 1000 } };
	char name[32];

	if (!strcmp(work, "compute")) {
		compute(end - now());
		return 0;
	}
	snprintf(name, sizeof name, "file-%d", getpid());
	sigaction(SIGALRM, &action, NULL);
	setitimer(ITIMER_REAL, &timer, NULL);
	while (now() < end) {
		if (!strcmp(work, "access"))
			must_retry(access(".", W_OK));
		else
			save(name);
		/* For a random time, so that the calls do not fall into step with the timer. */
		if (!strcmp(work, "occasional"))
			compute(drand48() * 0.002);
	}
	printf("%ld %ld\n", calls, interrupted);
}
