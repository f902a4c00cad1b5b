package fleet

import (
	"crypto/sha256"
	"fmt"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/process"
	"gompiexec/launcher/sockets"
	"gompiexec/launcher/transport"
	"gompiexec/launcher/wire"
)

// KeeperOption makes this program call ServeKeeper.
const KeeperOption = "--internal-keeper"

const keeperPrefix = "warm/"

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
