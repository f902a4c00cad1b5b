package fleet

import (
	"bytes"

	"gompiexec/launcher/wire"
)

// In a job that keeps going, the hosts behind a lost relay run on. The launcher logs in to
// each again (takeover.go), and the new agent joins it to the old one (survivor.go). What
// was on its way through the relay is then sent again, so nothing is lost or repeated.

// replay is one end's record of its talk with the other. Relays merge nothing in such a
// job, so both ends count the same frames.
type replay struct {
	kept    []wire.Message // sent, and not known to have arrived
	dropped int            // sent before those
	got     int
	owed    int // the cost of the frames that we have got and not acknowledged
}

func (r *replay) keep(m wire.Message) { r.kept = append(r.kept, withOwnData(m)) }

// withOwnData copies output, since sending it gives its buffer away.
func withOwnData(m wire.Message) wire.Message {
	if output, ok := m.(*wire.Output); ok {
		copied := *output
		copied.Data = bytes.Clone(output.Data)
		return &copied
	}
	return m
}

// arrived takes the number of frames that the other end has got.
func (r *replay) arrived(frames int) {
	n := max(0, min(frames-r.dropped, len(r.kept)))
	clear(r.kept[:n])
	r.kept, r.dropped = r.kept[n:], r.dropped+n
}

// resend sends all that the other end lacks.
func (r *replay) resend(frames int, send func(wire.Message)) {
	r.arrived(frames)
	for _, m := range r.kept {
		send(withOwnData(m))
	}
}

// count counts a frame that has come, and now and then acknowledges.
func (r *replay) count(f wire.Frame, send func(wire.Message)) {
	const frameCost, most = 8 << 10, 256 << 10
	r.got++
	r.owed += frameCost + f.StreamBytes()
	if r.owed >= most {
		r.owed = 0
		send(&wire.Acknowledged{Frames: r.got})
	}
}
