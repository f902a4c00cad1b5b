// Package headstart begins the slowest steps of a launch while the libraries are
// still being initialized, which takes one core a millisecond. Go initializes it
// before them only as long as it imports none of them.
package headstart

import (
	"os"
	"os/signal"
	"strings"
	"syscall"

	"gompiexec/launcher/guard"
	"gompiexec/launcher/process"
)

func init() {
	if len(os.Args) > 1 && os.Args[1] == process.LowerOption {
		process.ExecLowered(os.Args[2:]) // on the way to a rank, which needs none of the libraries
	}
	if len(os.Args) < 2 || strings.HasPrefix(os.Args[1], "--internal") && os.Args[1] != "--internal-agent" {
		return
	}
	guard.Prepare()
	// The first subscription starts two threads. This signal needs no handling.
	go signal.Notify(make(chan os.Signal, 1), syscall.SIGCONT)
}
