package fleet

import (
	"crypto/rand"

	"gompiexec/launcher/wire"
)

// relayed is the launcher's record of a host that it reaches, or has reached, through a relay.
type relayed struct {
	replay
	target   wire.Target
	socket   string
	resuming bool // what is sent to it is only kept
}

// track sees each frame that comes to a fleet that takes over, and reports whether it is
// for the job. The caller holds f.mu.
func (f *Fleet) track(b *branch, frame wire.Frame) bool {
	id := frame.Hosts[0]
	r := f.relayed[id]
	send := func(m wire.Message) { b.send(wire.Frame{Hosts: []wire.HostID{id}, Message: m}) }
	if _, isHello := frame.Message.(*wire.Hello); r == nil {
		if isHello && id != b.head {
			r = &relayed{got: 1, target: f.targets[id], socket: "resume/" + rand.Text()}
			r.target.Waiting, r.target.Delegated, f.relayed[id] = nil, nil, r
			send(&wire.Resumable{Socket: r.socket, Limit: f.Access.Timeout})
		}
		return true
	}
	switch m := frame.Message.(type) {
	case *wire.Hello:
		send(&wire.Resume{Socket: r.socket, Limit: f.Access.Timeout, Direct: id == b.head, Frames: r.got})
	case *wire.Resume:
		r.resuming = false
		r.resend(m.Frames, send)
	case *wire.Acknowledged:
		r.arrived(m.Frames)
	case *wire.Ping:
	case *wire.Lost:
		return true
	default:
		r.count(frame, send)
		return true
	}
	return false
}

// takeOver returns the hosts behind a lost relay, to be dialled again. The caller holds f.mu.
func (f *Fleet) takeOver(hosts []wire.HostID) (again []wire.Target) {
	for _, id := range hosts {
		if r := f.relayed[id]; r != nil {
			r.resuming, again = true, append(again, r.target)
		} else {
			again = append(again, f.targets[id])
		}
	}
	return again
}
