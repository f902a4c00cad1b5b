# The arm64 build under qemu-user: alone, as one host of a job, and as the launcher of another.
if [[ -z ${CLUSTER_HOSTS:-} ]]; then
	modprobe binfmt_misc; mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
	grep -v '^#' /usr/lib/binfmt.d/qemu-aarch64.conf >/proc/sys/fs/binfmt_misc/register
	exec ./cluster run 2 . bash testdata/lib.sh "$file"
fi
arm=$PWD/bin/gompiexec-linux-arm64
same "$("$arm" -n 2 --bind-to core rank-arm64 ring | wc -l)" 2
exits 3 "$arm" -n 2 sh -c 'setsid rank touch child hang & exec rank-arm64 await child.0 await child.1 on 1 exit 3 hang'
await gone $(cat child.*)

# Node1 stands for an arm64 host: it says so, and has no build of ours, nor our cache.
mkdir -p /tmp/mine arm-path; cp bin/gompiexec /tmp/mine/g
printf '#!/bin/sh\necho Linux aarch64\n' >arm-path/uname; chmod +x arm-path/uname
echo "test \$(hostname) = node2 || export PATH=$PWD/arm-path:\$PATH XDG_CACHE_HOME=/tmp" >~/.bashrc
echo node1 >machines.arm64; echo node2 >machines.amd64
mixed() {
	/tmp/mine/g -v -arch arm64 sh -c 'grep -q qemu /proc/$PPID/maps && exec rank-arm64 ring' : -arch amd64 rank ring >out 2>err
}
exits 255 mixed; has 'node1: it runs Linux aarch64, and has no gompiexec' err; has 'hint: .*/tmp/mine/gompiexec-linux-arm64' err
# Its own, on its PATH.
ln -s "$arm" arm-path/gompiexec
mixed; has 'rank 1 of 2 on node2 heard from rank 0 on node1' out; not grep -q 'node1: sending' err
# The one beside ours.
rm arm-path/gompiexec; cp "$arm" /tmp/mine
mixed; has 'rank 0 of 2 on node1 heard from rank 1 on node2' out; has 'node1: sending' err
cluster on 1 sh -c 'cmp /tmp/gompiexec/* $0' "$arm"

# Now the hosts really cannot run the launcher, which is at the same path for them.
rm ~/.bashrc; cluster on 0 sh -c 'mount -t binfmt_misc none /mnt; echo 0 >/mnt/qemu-aarch64'
mkdir both; cp "$arm" both/gompiexec; cp bin/gompiexec both/gompiexec-linux-amd64
same "$(seq 100000 | qemu-aarch64-static both/gompiexec -host node1,node2 --stdin all cksum | uniq)" "$(seq 100000 | cksum)"
