package launcher

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"gompiexec/launcher/cmdline"
)

// A program of MPICH's family that was started with no launcher runs "mpiexec -pmi_args PORT
// INTERFACE KEY PID" once it needs one, as for a spawn, and waits for a call (PMII_singinit in
// its pmi_v1.c). We then run a job whose one rank only joins its PMI socket to that call.

// ServeSingleton is the whole life of that rank.
func ServeSingleton(port string) error {
	fd, err := strconv.Atoi(os.Getenv("PMI_FD"))
	if err != nil {
		return err
	}
	server := os.NewFile(uintptr(fd), "pmi")
	program, err := net.Dial("tcp", net.JoinHostPort("127.0.0.1", port))
	if err != nil {
		return err
	}
	fromServer, fromProgram := bufio.NewReader(server), bufio.NewReader(program)
	fmt.Fprintln(server, "cmd=get_my_kvsname")
	fmt.Fprintln(program, "cmd=singinit authtype=none")
	reply, serverErr := fromServer.ReadString('\n')
	_, programErr := fromProgram.ReadString('\n')
	if err := cmp.Or(serverErr, programErr); err != nil {
		return err
	}
	_, name, _ := strings.Cut(reply, " kvsname=")
	fmt.Fprint(program, "cmd=singinit_info versionok=yes stdio=no kvsname="+name)
	go func() { _, _ = io.Copy(program, fromServer) }()
	_, _ = io.Copy(server, fromProgram) // however it ends, the job tells a finalize from a crash
	return nil
}

// runForSingleton ends the program with a job that fails, as it would any rank. The PID that
// we were given is that of the program's child, so if it is ours, the program is our parent.
func runForSingleton(request *cmdline.Request) int {
	program := os.Getppid()
	status := runJob(request, nil)
	if status != 0 && os.Getpid() == request.Singleton && os.Getppid() == program {
		_ = unix.Kill(program, unix.SIGKILL)
	}
	return status
}
