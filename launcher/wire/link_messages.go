package wire

import "time"

// These messages are about a link itself. No job acts on them.

// Open starts another job on a link that a Mux shares.
type Open struct{}

// Hangup ends one job's share of a link.
type Hangup struct{}

// Bypass asks an agent to listen for a call with the secret, which will take the
// place of this link. The agent's answer has the port.
type Bypass struct {
	Secret string
	Among  PortRange
	Port   uint16
}

// Moved is the last message on a link that a Bypass replaces.
type Moved struct{}

// Resumable tells an agent behind a relay to outlive that relay for the limit, and wait
// for Resume on the socket. From here on, both ends count the frames that they
// get, and keep those that they send until they are Acknowledged.
type Resumable struct {
	Socket string
	Limit  time.Duration
}

// Acknowledged says how many frames have arrived.
type Acknowledged struct{ Frames int }

// Resume has a new agent join the launcher to the one that waits on its host, which
// answers in kind. Each then sends again what the other has not got.
type Resume struct {
	Socket string
	Limit  time.Duration // of silence
	Direct bool          // no relay is between the launcher and the new agent
	Frames int           // that have arrived
}

// Abandoned tells an agent that the launcher has gone, so that no Resume will come.
type Abandoned struct{}

// Ping is traffic that shows whether the other end still has the connection.
type Ping struct{}
