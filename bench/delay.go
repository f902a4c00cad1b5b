package main

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"time"

	"golang.org/x/sys/unix"
)

// Not every kernel has netem, so the login host's frames pass through this program, between two taps.

const (
	delayOption = "--delay"
	oneWay      = 10 * time.Millisecond
)

// delayNetwork runs serveDelay as root.
func delayNetwork(work) (mend func()) {
	server := exec.Command("cluster", "on", "0", "bin/self", delayOption)
	hold, _ := server.StdinPipe()
	ready, _ := server.StdoutPipe()
	server.Stderr = os.Stderr
	if err := server.Start(); err != nil {
		log.Fatal(err)
	}
	if _, err := bufio.NewReader(ready).ReadString('\n'); err != nil {
		log.Fatal("cannot delay the network")
	}
	return func() {
		hold.Close()
		_ = server.Wait()
	}
}

// serveDelay lasts until its stdin ends.
func serveDelay() {
	near, far := openTap("near"), openTap("far")
	shell(`ip link add login up type bridge; ip link set near up master login; ip link set port0-0 master login
		ip link set far up master switch0; while ip -o link show | grep -q NO-CARRIER; do sleep 0.01; done`)
	go carry(near, far)
	go carry(far, near)
	fmt.Println("ready")
	_, _ = io.Copy(io.Discard, os.Stdin)
	shell("ip link set port0-0 master switch0; ip link delete login")
}

func openTap(name string) *os.File {
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	request, _ := unix.NewIfreq(name)
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	if err != nil || unix.IoctlIfreq(fd, unix.TUNSETIFF, request) != nil {
		log.Fatal("cannot make a tap")
	}
	return os.NewFile(uintptr(fd), name)
}

func carry(from, to *os.File) {
	type frame struct {
		data []byte
		due  time.Time
	}
	frames := make(chan frame, 1<<16)
	go func() {
		for f := range frames {
			// Go's own timers would round up to a millisecond.
			for wait := time.Until(f.due); wait > 0; wait = time.Until(f.due) {
				_ = unix.Nanosleep(new(unix.NsecToTimespec(wait.Nanoseconds())), nil)
			}
			_, _ = to.Write(f.data)
		}
	}()
	for {
		data := make([]byte, 2048)
		n, err := from.Read(data)
		if err != nil {
			return
		}
		frames <- frame{data[:n], time.Now().Add(oneWay)}
	}
}
