# Binding and memory policies, as the kernel tells them to each rank.
seen() { gompiexec -l "$@" sh -c 'echo $(sed -n "s/Cpus_allowed_list://p" /proc/self/status) $(awk "NR == 1 { print \$2 }" /proc/self/numa_maps) $UCX_NET_DEVICES' | sort | cut -c5- | paste -sd'|'; }
same "$(seen -n 1)" "0-7 default"
same "$(seen -n 4)" "0-3 default|0-3 default|4-7 default|4-7 default"
same "$(seen -n 3 --bind-to core --mem-bind local)" "0-1 bind:0|2-3 bind:0|4-5 bind:1"
same "$(seen -n 2 --map-by numa --bind-to hwthread --mem-bind bind:2)" "0 bind:2|4 bind:2"
same "$(seen -n 2 --mem-bind interleave)" "0-3 interleave:0-1|4-7 interleave:0-1"

# The cards, whose nodes the firmware gives.
modprobe virtio_net; ip link set eth0 up; ip link set eth1 up
near0=$(basename "$(dirname "$(grep -lx 0 /sys/class/net/eth*/device/../numa_node | cut -d/ -f1-6)")")
near1=eth$((1 - ${near0#eth}))
await grep -qx up "/sys/class/net/$near1/operstate"
same "$(seen -n 2 --nic-bind closest)" "0-3 default $near0|4-7 default $near1"
same "$(seen -n 3 --map-by dist --dist-device "$near1" --bind-to core)" "4-5 default|6-7 default|0-1 default"

# A RoCE interface stands for its RDMA port.
modprobe -a crc32_generic rdma_rxe; ip addr add 10.77.0.1/24 dev eth1; rdma link add roce0 type rxe netdev eth1
same "$(gompiexec -iface 10.77.0.0/24 sh -c 'echo $UCX_NET_DEVICES $NCCL_IB_HCA $FI_VERBS_DEVICE_NAME')" "roce0:1 =roce0:1 roce0"

# A cpuset, which forbids the memory of node 1. Node 2 is the nearest to that.
echo +cpuset >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/job; echo 1-5 >/sys/fs/cgroup/job/cpuset.cpus; echo 0,2 >/sys/fs/cgroup/job/cpuset.mems
(
	echo $BASHPID >/sys/fs/cgroup/job/cgroup.procs
	same "$(seen -n 3)" "1-3 default|1-3 default|4-5 default"
	same "$(seen -n 3 --bind-to core --mem-bind local)" "1 bind:0|2-3 bind:0|4-5 bind:2"
	exits 2 gompiexec --mem-bind bind:1 true 2>err; has 'cannot take memory from NUMA nodes 1: this job may use only 0,2' err
	exits 2 gompiexec --cpu-bind list:0 true 2>err; has 'may use only 1-5' err
)

# CPUs that are offline: a thread, and then a whole node's.
echo 0 >/sys/devices/system/cpu/cpu3/online
same "$(seen -n 3 --bind-to core)" "0-1 default|2 default|4-5 default"
for cpu in 4 5 6 7; do echo 0 >/sys/devices/system/cpu/cpu$cpu/online; done
same "$(seen -n 2 --map-by numa --bind-to core --mem-bind local)" "0-1 bind:0|2 bind:0"
