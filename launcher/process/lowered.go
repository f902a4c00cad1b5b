package process

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// LowerOption makes this program call ExecLowered. What follows is a descriptor
// for an errno, the limits, and the path and arguments of the real program.
const LowerOption = "--internal-lower"

// hidden is put before each of the real program's variables, so that GODEBUG and
// its like mean nothing to the copy of ours that passes them on.
const hidden = "_"

// startLowered is start, by way of ExecLowered.
func startLowered(start StartFunc, spec *Spec, limits map[int]uint64) (int, error) {
	ours, theirs, err := Pipe(false)
	if err != nil {
		return 0, err
	}
	defer ours.Close()
	var settings []string
	for resource, soft := range limits {
		settings = append(settings, fmt.Sprint(resource, "=", soft))
	}
	first := *spec
	first.Path, first.Files = Self, append(slices.Clip(spec.Files), uintptr(theirs))
	first.Args = slices.Concat([]string{"gompiexec", LowerOption, strconv.Itoa(len(spec.Files)), strings.Join(settings, " "), spec.Path}, spec.Args)
	first.Env = []string{"GOMAXPROCS=1"} // no other goroutine may ask for memory once the limits hold
	for _, variable := range spec.Env {
		first.Env = append(first.Env, hidden+variable)
	}
	var failure []byte
	known := make(chan struct{})
	defer close(known)
	first.Changed = func(status syscall.WaitStatus, account *syscall.Rusage) {
		go func() {
			<-known
			if len(failure) == 0 {
				spec.Changed(status, account)
			}
		}()
	}
	pid, err := start(&first)
	unix.Close(theirs)
	failure, _ = io.ReadAll(ours)
	if len(failure) > 0 {
		return 0, syscall.Errno(failure[0])
	}
	return pid, err
}

// ExecLowered lowers our soft limits and becomes another program. It never returns.
func ExecLowered(args []string) {
	report, _ := strconv.Atoi(args[0])
	unix.CloseOnExec(report)
	limits := map[int]*unix.Rlimit{}
	for setting := range strings.FieldsSeq(args[1]) {
		var resource int
		var soft uint64
		_, _ = fmt.Sscanf(setting, "%d=%d", &resource, &soft)
		limits[resource] = new(unix.Rlimit)
		_ = unix.Getrlimit(resource, limits[resource])
		limits[resource].Cur = soft
	}
	var env []string
	for _, variable := range os.Environ()[1:] {
		env = append(env, strings.TrimPrefix(variable, hidden))
	}
	path, _ := syscall.BytePtrFromString(args[2])
	argv, _ := syscall.SlicePtrFromStrings(args[3:])
	envp, _ := syscall.SlicePtrFromStrings(env)
	failure := []byte{0}
	// An exec that fails is the only way to get back the limit on files that Go has
	// raised. The real one cannot go through Go, which would allocate.
	_ = syscall.Exec("", nil, nil)
	for resource, limit := range limits {
		_ = unix.Setrlimit(resource, limit)
	}
	_, _, errno := unix.RawSyscall(unix.SYS_EXECVE, uintptr(unsafe.Pointer(path)), uintptr(unsafe.Pointer(&argv[0])), uintptr(unsafe.Pointer(&envp[0])))
	failure[0] = byte(errno)
	_, _ = unix.Write(report, failure)
	os.Exit(1)
}
