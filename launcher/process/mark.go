package process

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Mark tells a job's processes from all others. It is a huge random value of two
// soft limits. Unlike a session, a parent or a variable, a limit is inherited
// through setsid, a double fork and env -i, and can be read after the agent has
// been killed.
type Mark uint64

// carrier is a limit that can hold a mark, and its line in /proc/PID/limits.
type carrier struct {
	resource int
	label    string
}

// Linux has not enforced the first since 2.4, and a mark in the second is 73,000
// years. The second counts where a hard limit or a script has put a real value in
// the first. So a script that sets the first to unlimited leaves the job.
var carriers = [...]carrier{{unix.RLIMIT_LOCKS, "Max file locks"}, {unix.RLIMIT_RTTIME, "Max realtime timeout"}}

// leastMark is above every limit that a person would set, but for unlimited.
const leastMark = 1 << 61

// NewMark returns a fresh mark.
func NewMark() Mark { return MarkOf(rand.Uint64()) }

// MarkOf makes one of a random number.
func MarkOf(number uint64) Mark { return Mark(leastMark | number&(leastMark-1)) }

// Valid reports whether NewMark could have made the mark. Sweeping any other
// value, such as "unlimited", would kill all of the user's processes.
func (m Mark) Valid() bool { return m>>61 == 1 }

// DirName is the name of the job's directory, which ranks have in a variable.
func (m Mark) DirName() string { return "gompiexec-" + strconv.FormatUint(uint64(m), 36) }

// marking guards the limits, which belong to the whole process.
var marking sync.Mutex

// Apply calls run with a function that starts marked processes. The zero mark
// takes away any that we inherited: the helpers of a nested launch must outlive
// the outer job's sweep, to clean up the inner one.
func (m Mark) Apply(run func(StartFunc) error) error {
	marking.Lock()
	defer marking.Unlock()
	for _, c := range carriers {
		var own unix.Rlimit
		if unix.Getrlimit(c.resource, &own) != nil || own.Cur < leastMark {
			continue
		}
		limit := unix.Rlimit{Cur: uint64(m), Max: own.Max}
		if m == 0 {
			limit.Cur = own.Max
		}
		if limit != own && unix.Setrlimit(c.resource, &limit) == nil {
			defer func() { _ = unix.Setrlimit(c.resource, &own) }()
		}
	}
	return run(start)
}

func (m Mark) isOn(pid int) bool {
	if unix.Kill(pid, 0) != nil { // most of a host's processes are not this user's
		return false
	}
	for _, c := range carriers {
		if soft, known := c.read(pid); !known || soft >= leastMark {
			return soft == uint64(m)
		}
	}
	// Both hold real limits, which leaves only the environment.
	environment, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/environ")
	return bytes.Contains(environment, []byte("/"+m.DirName()+"\x00"))
}

// read returns the soft limit of a process that we may signal.
func (c carrier) read(pid int) (soft uint64, known bool) {
	var limit unix.Rlimit
	if err := unix.Prlimit(pid, c.resource, nil, &limit); !errors.Is(err, unix.EPERM) {
		return limit.Cur, err == nil
	}
	// It has changed its group, as under sg, and only /proc still tells.
	table, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/limits")
	_, row, _ := strings.Cut(string(table), c.label)
	text, _, _ := strings.Cut(strings.TrimSpace(row), " ")
	soft, err := strconv.ParseUint(text, 10, 64)
	return soft, err == nil
}
