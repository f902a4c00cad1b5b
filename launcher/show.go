package launcher

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/job"
	"gompiexec/launcher/plan"
	"gompiexec/launcher/view"
	"gompiexec/launcher/wire"
)

// show prints a plan or, with none, the hardware. Before a launch it goes to
// stderr, as stdout belongs to the ranks.
func (l *loop) show(p *plan.Plan) {
	hosts := make([]view.Host, len(l.planner.Enlisted))
	for id, h := range l.planner.Enlisted {
		if h.Topology() != nil {
			hosts[id] = view.Host{Name: h.Label(), Topology: h.Topology()}
		}
	}
	if l.Mode != cmdline.Launch {
		l.run(job.Showing, true, func() error { return l.draw(os.Stdout, term.IsTerminal(unix.Stdout), p, hosts) })
		return
	}
	var text strings.Builder
	l.run(job.Showing, false, func() error { return l.draw(&text, l.console.ErrorsGoToTerminal(), p, hosts) })
	l.console.Print(text.String())
}

func (l *loop) draw(out io.Writer, onTerminal bool, p *plan.Plan, hosts []view.Host) (err error) {
	shown := hosts
	if p != nil {
		shown = nil
		for id, placement := range p.Bindings {
			hosts[id].Placement = placement
		}
		for rank := range p.Layout.Ranks() {
			hosts[rank.Host].Ranks = append(hosts[rank.Host].Ranks, rank.Rank)
		}
		for _, id := range p.Layout.Hosts() {
			shown = append(shown, hosts[id])
		}
	}
	switch {
	case l.JSON && p != nil:
		err = view.PlanJSON(out, p.Layout, hosts)
	case l.JSON:
		err = view.TopologyJSON(out, hosts)
	default:
		_, err = io.WriteString(out, view.Picture(shown, onTerminal && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"))
	}
	return writeError(err)
}

func writeError(err error) error {
	if err == nil {
		return nil
	}
	return statusError{fmt.Errorf("cannot write the output: %w", err), wire.StatusFailure}
}
