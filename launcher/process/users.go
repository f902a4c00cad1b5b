package process

import (
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// UserNames returns a function that names a uid. Without cgo, os/user knows
// nothing of LDAP and falls back on $USER, which anyone can set; it would also
// read /etc/passwd again for each of a thousand users.
func UserNames() func(uid int) string {
	names := map[int]string{}
	learn := func(passwd []byte) {
		for line := range strings.Lines(string(passwd)) {
			if fields := strings.SplitN(line, ":", 4); len(fields) == 4 {
				if uid, err := strconv.Atoi(fields[2]); err == nil && names[uid] == "" {
					names[uid] = fields[0]
				}
			}
		}
	}
	readFile := sync.OnceFunc(func() {
		passwd, _ := os.ReadFile("/etc/passwd")
		learn(passwd)
	})
	return func(uid int) string {
		readFile()
		if names[uid] == "" {
			learn(Output("getent", "passwd", strconv.Itoa(uid)))
		}
		if names[uid] == "" {
			names[uid] = strconv.Itoa(uid)
		}
		return names[uid]
	}
}

// Output runs a command, and returns what it printed, if anything.
func Output(args ...string) []byte {
	path, err := exec.LookPath(args[0])
	if err != nil {
		return nil
	}
	return Capture(Spec{Path: path, Args: args, Env: os.Environ()}, false)
}

// Capture runs a process with no input, and returns its stdout, and its stderr if that is wanted.
func Capture(spec Spec, withErrors bool) []byte {
	ours, theirs, err := Pipe(false)
	if err != nil {
		return nil
	}
	defer ours.Close()
	spec.Files, spec.Changed = []uintptr{Closed, uintptr(theirs)}, func(syscall.WaitStatus, *syscall.Rusage) {}
	if withErrors {
		spec.Files = append(spec.Files, uintptr(theirs))
	}
	_, _ = Start(&spec)
	unix.Close(theirs)
	text, _ := io.ReadAll(ours)
	return text
}
