package topology

import (
	"errors"
	"fmt"
	"math/bits"

	"golang.org/x/sys/unix"
)

// A CPU mask and a memory policy belong to a thread, and survive fork and exec.
// So a process is bound by binding the locked thread that starts it. The masks
// here are dynamic, as unix.CPUSet silently ends at CPU 1,023.

// Affinity returns the CPUs that a thread may run on; 0 is the calling one.
func Affinity(thread int) (Set, error) {
	for size := 1024; ; size *= 2 {
		mask := unix.NewCPUSet(size)
		err := unix.SchedGetaffinityDynamic(thread, mask)
		if errors.Is(err, unix.EINVAL) && size <= MaxIndex {
			continue // the kernel's mask is larger
		}
		if err != nil {
			return nil, fmt.Errorf("cannot read the CPU mask: %w", err)
		}
		var cpus Set
		for cpu := range size {
			if mask.IsSet(cpu) {
				cpus.Add(cpu)
			}
		}
		return cpus, nil
	}
}

// SetAffinity binds the calling thread to the CPUs.
func SetAffinity(cpus Set) error {
	if err := unix.SchedSetaffinityDynamic(0, cpus.kernelMask()); err != nil {
		return fmt.Errorf("cannot bind to CPUs %s: %w", cpus, err)
	}
	return nil
}

// MemoryMode is a mode of set_mempolicy(2).
type MemoryMode int

// MemoryPolicy says from which NUMA nodes a process gets its memory.
type MemoryPolicy struct {
	Mode  MemoryMode
	Nodes Set
}

// The modes that we set.
const (
	MemoryFirstTouch MemoryMode = unix.MPOL_DEFAULT
	MemoryBind       MemoryMode = unix.MPOL_BIND
	MemoryInterleave MemoryMode = unix.MPOL_INTERLEAVE
)

func (p MemoryPolicy) String() string {
	switch p.Mode {
	case MemoryBind:
		return "bind:" + p.Nodes.String()
	case MemoryInterleave:
		return "interleave:" + p.Nodes.String()
	default:
		return "firsttouch"
	}
}

// SetMemoryPolicy gives the calling thread the policy.
func SetMemoryPolicy(p MemoryPolicy) error {
	if err := unix.SetMemPolicyDynamic(int(p.Mode), p.Nodes.kernelMask()); err != nil {
		return fmt.Errorf("cannot set the memory policy %s: %w", p, err)
	}
	return nil
}

// kernelMask has a spare word, since set_mempolicy ignores the last bit.
func (s Set) kernelMask() unix.CPUSetDynamic {
	mask := unix.NewCPUSet(len(s)*64 + bits.UintSize)
	for n := range s.All() {
		mask.Set(n)
	}
	return mask
}
