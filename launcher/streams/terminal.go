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
	// In the background we stop here, and not with the modes of the shell's prompt in hand.
	if err := unix.IoctlSetInt(unix.Stdin, unix.TCSBRK, 1); err != nil {
		return err
	}
	watch, err := startWatcher() // first, as we may be killed at any moment
	if err != nil {
		return err
	}
	before, err := term.MakeRaw(unix.Stdin)
	if err != nil {
		watch.Close()
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.before, t.watch = before, watch
	return sendModes(watch)
}

func startWatcher() (watch *os.File, err error) {
	watch, theirs, err := process.Pipe(true)
	if err != nil {
		return nil, err
	}
	defer unix.Close(theirs)
	_, err = process.Start(&process.Spec{
		Path: process.Self, Args: []string{os.Args[0], RestoreOption}, Files: []uintptr{uintptr(unix.Stdin), uintptr(theirs), uintptr(theirs)},
		Sys: syscall.SysProcAttr{Setsid: true}, Changed: func(syscall.WaitStatus, *syscall.Rusage) {},
	})
	return watch, errors.Join(err, sendModes(watch))
}

func sendModes(watch *os.File) error {
	modes, err := unix.IoctlGetTermios(unix.Stdin, unix.TCGETS)
	if err != nil {
		return err
	}
	return binary.Write(watch, binary.NativeEndian, modes)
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
	var before, raw unix.Termios
	launcher := os.Stdout
	if err := binary.Read(launcher, binary.NativeEndian, &before); err != nil {
		return err
	}
	knowsRaw := binary.Read(launcher, binary.NativeEndian, &raw) == nil
	if n, _ := launcher.Read(make([]byte, 1)); n > 0 {
		return nil
	}
	if now, err := unix.IoctlGetTermios(unix.Stdin, unix.TCGETS); err != nil || knowsRaw && *now != raw {
		return err
	}
	return unix.IoctlSetTermios(unix.Stdin, unix.TCSETS, &before)
}

// TerminalSize returns that of our stdin.
func TerminalSize() wire.TerminalSize {
	columns, rows, _ := term.GetSize(unix.Stdin)
	return wire.TerminalSize{Rows: uint16(rows), Columns: uint16(columns)}
}
