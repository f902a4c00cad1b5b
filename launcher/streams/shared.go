package streams

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// The jobs of a sweep each have a Console. They write only whole lines, and take turns on our two
// streams. On a terminal, the last line may show the sweep's progress between their writes.
var shared struct {
	turns [2]sync.Mutex // by descriptor, from stdout's
	shown bool          // guarded by the last of them
}

const eraseLine = "\r\x1b[K"

var onTerminal = sync.OnceValue(func() [2]bool { return [2]bool{term.IsTerminal(unix.Stdout), term.IsTerminal(unix.Stderr)} })

// takeTurn is for stdout or stderr.
func takeTurn(fd int) (release func()) {
	stream := fd - unix.Stdout
	if onTerminal()[stream] {
		stream = 1
	}
	shared.turns[stream].Lock()
	if stream == 1 && shared.shown {
		_, _ = os.Stderr.WriteString(eraseLine)
		shared.shown = false
	}
	return shared.turns[stream].Unlock
}

// ShowProgress replaces the last line, if stderr is a terminal.
func ShowProgress(text string) {
	if onTerminal()[1] {
		defer takeTurn(unix.Stderr)()
		_, _ = os.Stderr.WriteString(text)
		shared.shown = text != ""
	}
}

// Say writes a message of the sweep's own.
func Say(message string) {
	defer takeTurn(unix.Stderr)()
	_, _ = os.Stderr.WriteString(Message(message))
}
