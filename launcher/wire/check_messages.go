package wire

import (
	"net/netip"
)

// These messages are for --check. After the Job, a host answers Inspect with Facts, and Probe with Probed.

// Inspect asks what would become of a world.
type Inspect struct {
	World *World
	// Unchecked leaves out the programs, which were not named or would be sent.
	Unchecked bool
	MakesDirs bool // the launch would make its working directories
	Ports     PortRange
	Secret    string // for probes
}

// Facts is what a host has found.
type Facts struct {
	Arch     string
	Clock    int64 // in nanoseconds since 1970
	Programs []ProgramFacts
	Failures []string // each a cause, and perhaps a hint
	Warnings []string

	Networks []Network // those that the MPI library would use
	Avoided  []string  // interfaces that are kept from it
	Port     uint16    // for probes

	CPUs, GPUs int
	Memory     uint64
}

// ProgramFacts is about a word of a command that is a program, on this host or on others.
type ProgramFacts struct {
	Word     string
	Failure  string
	Absent   bool // it is an argument, and no program here
	Path     string
	Checksum uint64
	// MPI is the library that the program would load, if any.
	MPI         string
	MPIChecksum uint64
}

// Network is an address of an interface.
type Network struct {
	Interface string
	Prefix    netip.Prefix
}

// Probe has a host call others, and look up their names.
type Probe struct {
	Calls []Call
	Names []string
}

// Call is one of a Probe's.
type Call struct {
	Host    HostID
	Address netip.AddrPort
}

// Probed answers a Probe, in its order.
type Probed struct {
	Failures  []string // empty for a call that got through
	Addresses [][]netip.Addr
}

// AskLibraries has a host that lacks a library of a world's programs say so, with Failed.
type AskLibraries struct{ World int }
