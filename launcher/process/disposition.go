package process

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Disposition is a line of /proc/PID/status that lists signals.
type Disposition string

// The dispositions.
const (
	Ignores Disposition = "SigIgn:"
	Catches Disposition = "SigCgt:"
)

// Does reports whether a process ignores, or catches, a signal.
func Does(pid int, what Disposition, signal unix.Signal) bool {
	status, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	_, rest, _ := strings.Cut(string(status), "\n"+string(what)+"\t")
	hex, _, _ := strings.Cut(rest, "\n")
	mask, _ := strconv.ParseUint(hex, 16, 64)
	return mask>>(signal-1)&1 != 0
}
