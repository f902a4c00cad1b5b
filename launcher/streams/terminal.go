package streams

import (
	"encoding/binary"
	"errors"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"gompiexec/launcher/process"
	"gompiexec/launcher/wire"
)

// Terminal is ours while one rank has it: every key then goes to that rank as it is.
type Terminal struct {
	mu     sync.Mutex
	before *term.State // nil unless it is raw
	watch  *os.File    // its closing, as by our death, has a watcher restore the modes
}

// RestoreOption makes this program that watcher.
const RestoreOption = "--internal-restore-terminal"

// MakeRaw stops us, as it would any program, while we are in the background.
func (t *Terminal) MakeRaw() error {
	modes, err := unix.IoctlGetTermios(unix.Stdin, unix.TCGETS)
	if err != nil {
		return err
	}
	before, err := term.MakeRaw(unix.Stdin)
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.before = before
	raw, err := unix.IoctlGetTermios(unix.Stdin, unix.TCGETS)
	if err != nil {
		return err
	}
	ours, theirs, err := process.Pipe(true)
	if err != nil {
		return err
	}
	defer unix.Close(theirs)
	t.watch = ours
	_, err = process.Start(&process.Spec{
		Path: process.Self, Args: []string{os.Args[0], RestoreOption}, Files: []uintptr{uintptr(unix.Stdin), uintptr(theirs), uintptr(theirs)},
		Sys: syscall.SysProcAttr{Setsid: true}, Changed: func(syscall.WaitStatus, *syscall.Rusage) {},
	})
	return errors.Join(err, binary.Write(ours, binary.NativeEndian, [2]unix.Termios{*modes, *raw}))
}

// Restore reports whether the terminal was raw.
func (t *Terminal) Restore() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.before == nil {
		return false
	}
	_ = term.Restore(unix.Stdin, t.before)
	_, _ = t.watch.Write([]byte{0})
	t.watch.Close()
	t.before = nil
	return true
}

// RestoreIfKilled is the whole life of the watcher. It leaves alone the modes of a shell
// that has been quicker.
func RestoreIfKilled() error {
	signal.Ignore(unix.SIGTERM, unix.SIGHUP, unix.SIGINT)
	var modes [2]unix.Termios
	launcher := os.Stdout
	if err := binary.Read(launcher, binary.NativeEndian, &modes); err != nil {
		return err
	}
	if n, _ := launcher.Read(make([]byte, 1)); n > 0 {
		return nil
	}
	if now, err := unix.IoctlGetTermios(unix.Stdin, unix.TCGETS); err != nil || *now != modes[1] {
		return err
	}
	return unix.IoctlSetTermios(unix.Stdin, unix.TCSETS, &modes[0])
}

// TerminalSize returns that of our stdin.
func TerminalSize() wire.TerminalSize {
	columns, rows, _ := term.GetSize(unix.Stdin)
	return wire.TerminalSize{Rows: uint16(rows), Columns: uint16(columns)}
}
