package launcher

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/view"
	"gompiexec/launcher/wire"
)

// show prints a plan or, with none, the hardware. Before a launch it goes to
// stderr, as stdout belongs to the ranks.
func (j *job) show(p *plan) (err error) {
	hosts := make([]view.Host, len(j.roster.hosts))
	for id, h := range j.roster.hosts {
		if h.hardware != nil {
			hosts[id] = view.Host{Name: h.name(), Topology: h.hardware.Topology}
		}
	}
	shown := hosts
	if p != nil {
		shown = nil
		for id, placement := range p.bindings {
			hosts[id].Placement = placement
		}
		for rank := range p.layout.Ranks() {
			hosts[rank.Host].Ranks = append(hosts[rank.Host].Ranks, rank.Rank)
		}
		for _, id := range p.layout.Hosts() {
			shown = append(shown, hosts[id])
		}
	}

	var out io.Writer = os.Stdout
	colour := term.IsTerminal(unix.Stdout)
	if j.Mode == cmdline.Launch {
		var text strings.Builder
		defer func() { j.console.Print(text.String()) }()
		out, colour = &text, j.console.ErrorsGoToTerminal()
	}
	switch {
	case j.JSON && p != nil:
		err = view.PlanJSON(out, p.layout, hosts)
	case j.JSON:
		err = view.TopologyJSON(out, hosts)
	default:
		_, err = io.WriteString(out, view.Picture(shown, colour && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"))
	}
	return writeError(err)
}

func writeError(err error) error {
	if err == nil {
		return nil
	}
	return statusError{fmt.Errorf("cannot write the output: %w", err), wire.StatusFailure}
}
