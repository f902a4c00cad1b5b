package wire

import (
	"time"

	"gompiexec/machines"
	"gompiexec/sshconfig"
)

// This file has what it takes to reach hosts, and to have agents reach others.

// PortRange is the TCP ports that a firewall lets through. The zero value is any.
type PortRange struct{ First, Last uint16 }

// Access is how to reach hosts.
type Access struct {
	Launcher  Launcher
	Program   string   // replaces the launcher's usual one
	Args      []string // for the program
	AcceptNew bool     // record the keys of unknown hosts
	Timeout   time.Duration
	Batch     string // the system whose allocation we are in, if any
	// Allocated, if not nil, is the only hosts that the launcher can reach, in lower case,
	// each with its component of a heterogeneous job. Others get SSH.
	Allocated map[string]string
	Ports     PortRange     // that agents may listen on
	SSHOnly   bool          // bulk data too stays inside SSH
	KeepWarm  time.Duration // how long agents wait for another job
	// Lasts says that agents stay until the launcher's exit, for its further attempts or jobs.
	Lasts  bool
	FanOut int // the most hosts that one process dials, if others can do the rest
}

// Launcher is a way to start an agent.
type Launcher string

// The launchers, by the names that Hydra gives them.
const (
	LaunchSSH   Launcher = "ssh"
	LaunchRSH   Launcher = "rsh"
	LaunchFork  Launcher = "fork"
	LaunchSlurm Launcher = "slurm"
	LaunchLSF   Launcher = "lsf"
	LaunchSGE   Launcher = "sge"
	LaunchPBS   Launcher = "pbs"
)

// Programs returns what the launcher may run, unless another is named, the usual one first.
func (l Launcher) Programs() []string {
	switch l {
	case LaunchSlurm:
		return []string{"srun"}
	case LaunchLSF:
		return []string{"blaunch"}
	case LaunchSGE:
		return []string{"qrsh"}
	case LaunchPBS:
		return []string{"pbs_tmrsh", "pbsdsh"}
	default:
		return []string{string(l)}
	}
}

// StartsWaitingAgents reports whether the launcher's program cannot carry a link itself.
func (l Launcher) StartsWaitingAgents() bool { return l == LaunchSlurm || l == LaunchPBS }

// Target is a host to reach.
type Target struct {
	ID HostID
	machines.Host
	Waiting   *WaitingAgent // set if its agent has been started by a batch system
	Delegated *Delegation   // set if an agent is to log in to it
}

// WaitingAgent is where an agent listens, and the secret that it admits.
type WaitingAgent struct {
	Address, Secret string
	Failure         string // why there is none, if that is so
}

// Delegation is the launcher's view of a host, so that an agent reaches the
// same machine and makes the same check. It holds no private key.
type Delegation struct {
	Config   sshconfig.Host
	HostKeys [][]byte
}

// Adopt asks an agent to reach further hosts, and to relay for them.
type Adopt struct {
	Access  Access
	Targets []Target
	// TakesOver says that the hosts are to outlive this relay. It then merges nothing.
	TakesOver bool
	Direct    bool // the launcher itself asks
}

// Lost says that the frame's hosts were not reached, or are out of reach now.
// It is the first that failed; the others were reached through it.
type Lost struct {
	Cause string
	// Retry is set if no host is to blame: an agent could not log in where the launcher
	// may, or the keeper has ended.
	Retry bool
}
