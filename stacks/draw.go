package stacks

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// node is one line of the tree, with the members whose stacks pass through it.
type node struct {
	text     string
	members  []Member // only in a node that has no children
	children []*node
	byText   map[string]*node
	size     int
}

// Unless all is asked for, a tree stays short enough to read.
const (
	maxBranches   = 12 // from one node
	maxRanksWidth = 100
)

// Draw returns the stacks as one tree, merged by common callers. At each fork the smallest
// group comes first.
func (r *Report) Draw(all bool) string {
	root := &node{}
	for _, g := range r.Groups {
		at := root
		for _, text := range append(g.lines(all), "") {
			at.size += len(g.Members)
			at = at.child(text)
		}
		at.size, at.members = at.size+len(g.Members), append(at.members, g.Members...)
	}
	if root.size == 0 {
		return ""
	}
	d := drawing{all: all}
	d.branch(root, "", "", false)
	return d.String()
}

func (n *node) child(text string) *node {
	if n.byText == nil {
		n.byText = map[string]*node{}
	}
	if n.byText[text] == nil {
		n.byText[text] = &node{text: text}
		n.children = append(n.children, n.byText[text])
	}
	return n.byText[text]
}

func (n *node) appendMembers(to []Member) []Member {
	to = append(to, n.members...)
	for _, child := range n.children {
		to = child.appendMembers(to)
	}
	return to
}

// lines has one for each frame, or for each run of equal frames.
func (s Stack) lines(all bool) (lines []string) {
	if s.Title != "" {
		lines = append(lines, "["+s.Title+"]")
	}
	if s.Problem != "" {
		lines = append(lines, "("+s.Problem+")")
	}
	for frames := s.Frames; len(frames) > 0; {
		run := 1
		for run < len(frames) && frames[run] == frames[0] {
			run++
		}
		text := frames[0].text(all)
		if run > 1 {
			text += fmt.Sprintf(" (%d times)", run)
		}
		lines, frames = append(lines, text), frames[run:]
	}
	return lines
}

func (f Frame) text(all bool) string {
	text, module := f.Function, filepath.Base(f.Module)
	switch {
	case f.Function == "" && f.Module == "":
		text = "(code in no file)"
	case f.Function == "":
		text = fmt.Sprintf("%s+%#x", module, f.Address)
	case all && f.Module != "" && f.Line == 0:
		text += " in " + module
	}
	switch {
	case f.Line > 0 && all:
		text += " at " + f.File + ":" + strconv.Itoa(f.Line)
	case f.Line > 0:
		text += " at " + filepath.Base(f.File) + ":" + strconv.Itoa(f.Line)
	}
	if f.Problem != "" {
		text += " (" + f.Problem + ")"
	}
	return text
}

type drawing struct {
	strings.Builder
	all bool
}

// line defuses control characters, which any name in a program may have.
func (d *drawing) line(prefix, text string) {
	d.WriteString(prefix + strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return '?'
		}
		return r
	}, text) + "\n")
}

// branch draws who is on it, their calls as far as they agree, and the branches from there.
func (d *drawing) branch(n *node, first, indent string, odd bool) {
	heading := d.who(n.appendMembers(nil))
	if odd {
		heading += "  <-- the smallest group"
	}
	d.line(first, heading)
	for ; ; n = n.children[0] {
		if n.text != "" {
			d.line(indent+"  ", n.text)
		}
		if len(n.children) != 1 {
			break
		}
	}
	children := n.children
	slices.SortStableFunc(children, func(a, b *node) int { return a.size - b.size })
	if half := maxBranches / 2; !d.all && len(children) > maxBranches {
		rest := &node{text: fmt.Sprintf("(%d more branches, which -v shows)", len(children)-2*half)}
		for _, child := range children[half : len(children)-half] {
			rest.members = child.appendMembers(rest.members)
		}
		children = slices.Concat(children[:half], []*node{rest}, children[len(children)-half:])
	}
	for i, child := range children {
		fork, rail := "├─ ", "│  "
		if i == len(children)-1 {
			fork, rail = "└─ ", "   "
		}
		odd := !d.all && i == 0 && 2*child.size <= children[1].size
		d.branch(child, indent+"  "+fork, indent+"  "+rail, odd)
	}
}

// who is like "ranks 0-2,4-63 (63), still".
func (d *drawing) who(members []Member) string {
	threads := len(members)
	slices.SortFunc(members, compareMembers)
	members = slices.CompactFunc(members, func(a, b Member) bool { return a.Step == b.Step && a.Rank == b.Rank })
	first := members[0]
	text := fmt.Sprintf("ranks %s (%d)", d.ranks(members), len(members))
	if len(members) == 1 {
		text = fmt.Sprintf("rank %s on %s, pid %d", d.ranks(members), first.Host, first.PID)
	}
	if threads > len(members) {
		text += fmt.Sprintf(", %d threads", threads)
	}
	moving := slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return m.Motion != Moving })
	switch {
	case len(moving) == len(members):
		text += ", moving"
	case len(moving) > 0:
		text += ", of which moving: " + d.ranks(moving)
	case !slices.ContainsFunc(members, func(m Member) bool { return m.Motion != Still }):
		text += ", still"
	}
	return text
}

// ranks takes members in order.
func (d *drawing) ranks(members []Member) string {
	var text strings.Builder
	for separator := ""; len(members) > 0; {
		if !d.all && text.Len() > maxRanksWidth {
			return text.String() + ",..."
		}
		first, run := members[0], 1
		for run < len(members) && members[run].Step == first.Step && members[run].Rank == first.Rank+run {
			run++
		}
		text.WriteString(separator + strconv.Itoa(first.Rank))
		if run > 1 {
			text.WriteString("-" + strconv.Itoa(first.Rank+run-1))
		}
		members, separator = members[run:], ""
		if len(members) == 0 || members[0].Step != first.Step {
			separator = "; "
			if first.Step > 0 {
				text.WriteString(" of spawn " + strconv.Itoa(first.Step))
			}
		}
		separator = cmp.Or(separator, ",")
	}
	return text.String()
}
