package fleet

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/agent"
	"gompiexec/launcher/process"
	"gompiexec/launcher/sockets"
	"gompiexec/launcher/transport"
	"gompiexec/launcher/wire"
)

// The keeper is a process on the launching host that holds connections to warm
// agents. To a launcher it is a relay with no ranks of its own. Whatever it cannot
// do, such as ask for a passphrase, it gives back, and the launcher starts cold.

// KeeperOption makes this program call ServeKeeper.
const KeeperOption = "--internal-keeper"

const keeperPrefix = "warm/"

// ServeKeeper is the whole life of the keeper, whose socket is descriptor 3.
func ServeKeeper() error {
	unix.CloseOnExec(3)
	process.LiftLimits()
	listener := os.NewFile(3, "keeper")
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	var callers atomic.Int32
	s := newStanding(ctx, func() {
		if callers.Load() == 0 {
			listener.Close()
			stop()
		}
	})
	time.AfterFunc(5*time.Second, s.expire) // in case nobody calls
	for {
		conn, err := sockets.Accept(listener)
		if err != nil {
			break
		}
		callers.Add(1)
		go func() {
			relay := NewRelay(&callerLink{Link: wire.NewLink(conn)}, s.dialer)
			// A frame for the keeper itself can only be the request to stop.
			if _, err := relay.Receive(); err == nil {
				s.change(func() { s.stopping = true })
				listener.Close() // the caller's link stays open until we exit
			} else {
				relay.Close()
			}
			callers.Add(-1)
			s.expire()
		}()
	}
	<-ctx.Done()
	for _, dialer := range s.dialers {
		dialer.Wait()
	}
	return nil
}

// callerLink tells each job's agents of our own environment, which is that of the first
// job. srun and other remote shells have passed it on to them.
type callerLink struct {
	wire.Link
	access wire.Access
}

func (l *callerLink) Receive() (wire.Frame, error) {
	frame, err := l.Link.Receive()
	switch m := frame.Message.(type) {
	case *wire.Adopt:
		l.access = m.Access
	case *wire.Job:
		m.Stale = slices.DeleteFunc(agent.Forwardable(l.access), func(variable string) bool { return slices.Contains(m.Env, variable) })
	}
	return frame, err
}

// keeperName is equal only for launches that may share agents: those of one
// build, login and allocation, which reach hosts in the same way.
func keeperName(access wire.Access) string {
	hash := sha256.New()
	session, _ := os.ReadFile("/proc/self/sessionid")
	fmt.Fprintf(hash, "%q %q %d %q %q %q %v %v %v", transport.Build(), session, process.OpenFileLimit(),
		access.Launcher, access.Program, access.Args, access.Timeout, access.Ports, access.SSHOnly)
	for _, name := range []string{"HOME", "SSH_AUTH_SOCK", "SSH_CONNECTION", "XDG_SESSION_ID", "KRB5CCNAME",
		"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID", "SGE_TASK_ID", "COBALT_JOBID"} {
		fmt.Fprintf(hash, "%q", os.Getenv(name))
	}
	return fmt.Sprintf("%s%x", keeperPrefix, hash.Sum(nil)[:12])
}

// callKeeper returns a link to the keeper, which it starts if there is none.
func callKeeper(access wire.Access) (wire.Link, error) {
	name := keeperName(access)
	conn, err := sockets.Dial(name)
	if err != nil {
		// Of two launches that get here at once, one binds the name and both call it.
		if listener, err := sockets.Listen(name); err == nil {
			startKeeper(listener)
		}
		if conn, err = sockets.Dial(name); err != nil {
			return nil, err
		}
	}
	return wire.NewLink(conn), nil
}

// startKeeper leaves the keeper none of our files: a pipe or a lock that it held
// would keep the user's script waiting.
func startKeeper(listener *os.File) {
	defer listener.Close()
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(null)
	raw, _ := listener.SyscallConn()
	_ = raw.Control(func(socket uintptr) {
		files := []uintptr{uintptr(null), uintptr(null), uintptr(null), socket}
		open, _ := os.ReadDir("/proc/self/fd")
		for _, entry := range open {
			fd, _ := strconv.Atoi(entry.Name())
			if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
				for len(files) <= fd {
					files = append(files, process.Closed)
				}
			}
		}
		_, _ = process.Start(&process.Spec{
			Path: process.Self, Args: []string{os.Args[0], KeeperOption}, Env: os.Environ(), Dir: "/", Files: files,
			Sys: syscall.SysProcAttr{Setsid: true}, Changed: func(syscall.WaitStatus, *syscall.Rusage) {},
		})
	})
}

// StopWarm ends this user's warm agents, and waits for that. Those that run a
// job end after it.
func StopWarm() error {
	names, err := sockets.Find(keeperPrefix)
	for _, name := range names {
		if conn, err := sockets.Dial(name); err == nil {
			link := wire.NewLink(conn)
			link.Send(wire.Frame{Hosts: []wire.HostID{wire.Keeper}, Message: &wire.Finish{}})
			_, _ = link.Receive()
			link.Close()
		}
	}
	return err
}
