package agent

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/sockets"
	"gompiexec/launcher/wire"
)

func (a *agent) hello() *wire.Hello {
	var names unix.Utsname
	_ = unix.Uname(&names)
	var hello wire.Hello
	if !a.Alone && a.StandIn == nil {
		hello = lookAtNetwork()
	}
	hello.Hostname, hello.CPUs, hello.Local = unix.ByteSliceToString(names.Nodename[:]), runtime.NumCPU(), !a.Remote
	if hello.Network != "" {
		hello.Identity = fmt.Sprint(hello.Hostname, hello.Network, os.Getuid())
	}
	return &hello
}

var lastLook struct {
	sync.Mutex
	at    time.Time
	found wire.Hello
}

// lookAtNetwork gives jobs that come in quick succession the same answer.
func lookAtNetwork() wire.Hello {
	lastLook.Lock()
	defer lastLook.Unlock()
	if time.Since(lastLook.at) > time.Second {
		// Containers share a kernel, yet are different hosts.
		boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
		network, _ := os.Readlink("/proc/self/ns/net")
		lastLook.at, lastLook.found = time.Now(), wire.Hello{Network: string(boot) + network, Addresses: ownAddresses(), BusyPorts: sockets.ListeningPorts()}
	}
	return lastLook.found
}
