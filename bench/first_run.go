package main

import (
	"crypto/rand"
	"fmt"
	"log"
	"os"
)

// largeProgram is /bin/true with 100 MB after it, where no other host sees it.
const largeProgram = "/tmp/large"

func makeLargeProgram() {
	program, err := os.ReadFile("/bin/true")
	padding := make([]byte, 100_000_000)
	_, _ = rand.Read(padding)
	if err != nil || os.WriteFile(largeProgram, append(program, padding...), 0o700) != nil {
		log.Fatal("cannot make ", largeProgram)
	}
}

func oursWith(options ...string) *launcher {
	return &launcher{ours.name, func(w work) []string { return append(ours.args(w), options...) }}
}

// The peers only copy the large program, and we also run it.
func firstRunWorks() []work {
	plain := launcher{"our launch", ours.args}
	scp := launcher{"scp", func(w work) []string {
		return []string{"sh", "-c", fmt.Sprintf(`for k in $(seq %d); do scp -q $0 node$k:/var/tmp & done; wait`, w.hosts)}
	}}
	sbcast := launcher{"sbcast", func(work) []string { return []string{"sh", "-c", "sbcast --force $0 /var/tmp/large"} }}
	uncached := oursWith("--preload-binary", "--preload-cache", "0")
	return []work{
		{name: "check: 16 hosts x 4", hosts: 16, perHost: 4, program: "/bin/true", rounds: 11, us: oursWith("--check"), peers: []launcher{plain}},
		{name: "check: 16 hosts x 4, MPICH 5 beside /bin/true", hosts: 16, perHost: 4, rounds: 11, us: oursWith("--check", "bin/mpich5"), peers: []launcher{{plain.name, oursWith("/bin/true").args}}},
		{name: "send: 100 MB to 16 hosts", hosts: 16, perHost: 1, program: largeProgram, large: true, rounds: 5, us: uncached, peers: []launcher{scp}},
		{name: "send: the same, under Slurm", hosts: 16, perHost: 1, program: largeProgram, large: true, rounds: 5, us: uncached, peers: []launcher{sbcast}, slurm: true},
		{name: "send: the same, from the cache", hosts: 16, perHost: 1, program: largeProgram, large: true, rounds: 5, us: oursWith("--preload-binary"), peers: []launcher{scp}},
	}
}
