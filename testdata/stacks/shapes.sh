# Checks the stacks of the program $1, which is built from shapes.c. It runs on both architectures.
source "${file%/*}/lib.sh"
shapes=$1
place() { at shapes.c "$1"; }
rest="rest $(place 'pause()')|pause"
one() { hang 1 "$shapes" "${@:2}"; looks "rank 0, $1"; unhang; }

one "still|main $(place '	spin()')|spin at shapes.c:*|<signal handler called>|$rest" handler
one "still|main $(place 'large(argc')|large at shapes.c:*|$rest" large
one "still|main $(place 'descend(atol')|descend $(place 'depth - 1') (50 times)|descend at shapes.c:*|$rest" descend 50
one "still|(its outer calls are left out)|descend * (10?? times)|*" descend 5000
one "moving|main $(place '	count()')|count $(place 'clock_gettime')|clock_gettime" count

hang 1 "$shapes" threads
looks "rank 0, still|main $(place pthread_join)|pthread_join"
looks '*\[thread *|worker at *|rest at *|pause*' -v
has '\[main thread\]' tree; has '_start in ' tree
unhang

# A rank goes on unharmed: its wait does not fail, and its write is whole.
mkfifo pipe
gompiexec "$shapes" poll <pipe >up & job=$!
exec 7>pipe
looks "rank 0, still|main *|poll_input *|epoll_*wait"
echo >&7; wait $job; exec 7>&-
gompiexec sh -c 'exec "$0" write >pipe' "$shapes" 2>up & job=$!
exec 7<pipe
looks "rank 0, still|*write_much*|write"
same "$(wc -c <&7)" 1048576; wait $job; exec 7<&-
rm pipe

exits 139 gompiexec --backtrace -n 2 "$shapes" null 2>err
[[ $(calls <err) == rank*"|[died of SIGSEGV]|main $(place 'nothing()')|(code in no file)" ]] || same "$(<err)" "a call of nothing"
(ulimit -s 1024; exits 139 gompiexec --backtrace "$shapes" descend 99999999 2>err); has 'descend at .* \(10.. times\)' err
