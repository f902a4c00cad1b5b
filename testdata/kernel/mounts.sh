# Homes on NFS, file systems that are noexec, and a /proc that hides processes.
if [[ -z ${CLUSTER_HOSTS:-} ]]; then
	modprobe -a nfsd nfsv4
	exec ./cluster run 2 . bash testdata/lib.sh "$file"
fi
root() { cluster on "$@"; }

# The login host serves. Each of the others has a mount, and so a cache, of its own.
root 0 sh -ec 'mount -t tmpfs -o mode=1777 none /srv; mount -t nfsd none /proc/fs/nfsd; exportfs -o rw,fsid=0,no_subtree_check 10.77.0.0/24:/srv
	rpc.mountd --no-nfs-version 3; rpc.nfsd --no-nfs-version 3 --grace-time 10 --lease-time 10 4; echo Y >/proc/fs/nfsd/v4_end_grace || true'
for k in 1 2; do root $k mount -t nfs4 login:/ /srv; done
mkdir -m 1777 /srv/pool; echo localhost:1 >/srv/pool/machines

# Jobs from both take turns at the pool's one slot, and a killed launcher frees it.
from() { cluster on "$1" cluster as alice gompiexec --pool /srv/pool -n 1 "${@:2}"; }
for k in 1 2 1 2; do from $k sh -c 'mkdir held && sleep 1 && rmdir held' & pids+=($!); done
for pid in "${pids[@]}"; do wait "$pid"; done
from 1 sh -c 'echo $PPID >launcher; exec rank touch first hang' & await started first 1
from 2 rank touch second & sleep 3; not started second 1
kill -KILL "$(<launcher)"; wait $!; started second 1

# Both are sent the binary at once, into a cache that they share.
mkdir /tmp/mine; cp bin/gompiexec /tmp/mine/g
echo 'export XDG_CACHE_HOME=/srv/cache' >~/.bashrc
/tmp/mine/g -host node1 true & /tmp/mine/g -host node2 true; wait $!
same "$(ls /srv/cache/gompiexec | wc -l)" 1
/tmp/mine/g -v -host node1,node2 true 2>err; not grep -q sending err
rm ~/.bashrc

# With a home that is noexec, /tmp serves. With both, /var/tmp.
noexec() { root 1 mount -t tmpfs -o noexec,mode=1777 none "$1"; }
mkdir ~/.cache; noexec ~/.cache
same "$(/tmp/mine/g -host node1 sh -c 'dirname $(readlink /proc/$PPID/exe)')" /tmp/gompiexec-cache-alice
noexec /tmp; noexec /dev/shm
same "$(/tmp/mine/g -host node1 sh -c 'dirname $(readlink /proc/$PPID/exe)')" /var/tmp/gompiexec-cache-alice
noexec /var/tmp
exits 255 /tmp/mine/g -host node1 true 2>err; has 'programs cannot run from' err
gompiexec -host node1 true

# With hidepid, a job's processes are still found, counted and ended.
root 0 mount -o remount,hidepid=2 /proc
not test -e /proc/1
gompiexec -host node1,node2 sh -c 'setsid rank touch child hang & exec rank touch up hang' & await started up 2; await started child 2
same "$(gompiexec --stat $! -nP -o ntasks)" 2
kill -KILL "$(parent "$(<up.0)")"; exits 255 wait $!
await gone $(cat up.* child.*)
