# What only a real kernel does: Yama, the killer of processes that take too much memory, and cores.
source testdata/stacks/lib.sh
gcc -g -O2 -pthread testdata/stacks/shapes.c -o shapes
chmod -R a+rwX .
as_nobody() { setpriv --reuid 65534 --regid 65534 --clear-groups "$@"; }
yama() {
	echo $1 >/proc/sys/kernel/yama/ptrace_scope
	exits 124 as_nobody gompiexec --timeout 3 sh -c './shapes large; true' >out 2>err
}
yama 1; has '^  large at ' err
exits 139 as_nobody gompiexec --backtrace ./shapes null 2>err; has '^  main at ' err
yama 2; has 'cannot be traced: kernel.yama.ptrace_scope is 2' err
exits 255 as_nobody gompiexec --backtrace true 2>err; has 'forbids the ptrace that --backtrace needs' err

# Only the owner can ask.
hang 1 ./shapes large
exits 1 as_nobody gompiexec --stat $job --stacks
unhang

echo +memory >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/job; echo 150M >/sys/fs/cgroup/job/memory.max
(
	echo $BASHPID >/sys/fs/cgroup/job/cgroup.procs
	why='the kernel killed it for lack of memory, with a limit of 150.0M'
	exits 137 gompiexec -n 2 rank on 1 hold 400 hang 2>err; has "rank 1 .* was killed by SIGKILL: $why; its peak was 1...\.?.?M" err
	exits 137 gompiexec sh -c 'rank hold 400; exit $?' 2>err; has "exited with status 137: $why" err
	exits 1 gompiexec sh -c 'rank init hold 400 | cat' 2>err; has "MPI_Finalize: $why" err
	exits 137 gompiexec sh -c 'sleep 1; kill -KILL $$' 2>err; has 'killed by SIGKILL$' err
)

ulimit -c unlimited
dumps() { echo "$1" >/proc/sys/kernel/core_pattern; exits 139 gompiexec "${@:2}" 2>err; }
dumps core ./shapes null; has "SIGSEGV, and dumped core in $PWD/core$" err
dumps '/tmp/core.%e.%p' sh -c './shapes null; exit $?'; has "status 139, and dumped core in $(echo /tmp/core.shapes.*)$" err
dumps '|/bin/true' ./shapes null; has 'dumped core to true$' err
ulimit -c 0; dumps core ./shapes null; has 'SIGSEGV$' err
