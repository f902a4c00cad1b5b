// Package fairshare lets several people and jobs share a machines file without a
// scheduler. A pool is a directory; the launchers that use it decide among
// themselves who goes next, by OpenPBS's fair-share rule. There is no daemon.
package fairshare

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"gompiexec/machines"
)

const (
	rootName    = "root"
	unknownName = "unknown"
)

func parseNumber(what, text string) (int, error) {
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, fmt.Errorf("%s must be a whole number, not %q", what, text)
	}
	return int(n), nil
}

// Node is a user or a group.
type Node struct {
	Name       string  `json:"name"`
	Parent     string  `json:"parent"`
	Shares     int     `json:"shares"`
	Percentage float64 `json:"percentage"` // from 0 to 1
	Usage      float64 `json:"usage"`      // CPU seconds; a group has its members'

	Children    []*Node `json:"-"`
	childShares int
	line        int // of its definition, until it is known to descend from root
}

// Priority is what the waiting users are ordered by.
func (n *Node) Priority() float64 { return n.Percentage / max(n.Usage, 1) }

// Tree is the users and groups of a pool.
type Tree struct {
	Root  *Node
	nodes map[string]*Node
	// unlisted is apart from nodes, as a user may have the name of a group.
	unlisted map[string]*Node
}

// parseTree reads resource_group, whose lines are "name id parent shares".
func parseTree(name string, r io.Reader, unknownShares int) (*Tree, error) {
	t := &Tree{Root: &Node{Name: rootName, Shares: 1}, unlisted: map[string]*Node{}}
	unknown := &Node{Name: unknownName, Parent: rootName, Shares: unknownShares}
	t.nodes = map[string]*Node{rootName: t.Root, unknownName: unknown}
	var listed []*Node
	number := 0
	err := machines.EachLine(name, r, func(line string) (err error) {
		number++
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) == 0 {
			return nil
		}
		if len(words) != 4 {
			return errors.New(`a line is "name id parent shares"`)
		}
		node := &Node{Name: words[0], Parent: words[2], line: number}
		if t.nodes[node.Name] != nil {
			return fmt.Errorf("%s is there already", node.Name)
		}
		if _, err = parseNumber("the id", words[1]); err == nil {
			node.Shares, err = parseNumber("the shares", words[3])
		}
		t.nodes[node.Name], listed = node, append(listed, node)
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, node := range append(listed, unknown) {
		if t.nodes[node.Parent] == nil {
			return nil, fmt.Errorf("%s:%d: the parent %s is not defined", name, node.line, node.Parent)
		}
		t.nodes[node.Parent].adopt(node)
	}
	t.Root.each(func(node *Node) { node.line = 0 })
	for _, node := range listed {
		if node.line > 0 {
			return nil, fmt.Errorf("%s:%d: the parents of %s go round in a cycle, and never reach root", name, node.line, node.Name)
		}
	}
	return t, nil
}

func (n *Node) adopt(child *Node) {
	n.Children, n.childShares = append(n.Children, child), n.childShares+child.Shares
}

// each visits a node before its children.
func (n *Node) each(visit func(*Node)) {
	visit(n)
	for _, child := range n.Children {
		child.each(visit)
	}
}

// User returns a user's node. One who is not listed joins the group unknown.
func (t *Tree) User(name string) *Node {
	if node := t.nodes[name]; node != nil && node.Children == nil && name != unknownName {
		return node
	}
	if t.unlisted[name] == nil {
		t.unlisted[name] = &Node{Name: name, Parent: unknownName, Shares: 1}
		t.nodes[unknownName].adopt(t.unlisted[name])
	}
	return t.unlisted[name]
}

// settle works out the percentages, once all users have joined, and the groups' usage.
func (n *Node) settle(percentage float64) {
	n.Percentage = percentage
	if n.Children != nil {
		n.Usage = 0
	}
	for _, child := range n.Children {
		child.settle(percentage * float64(child.Shares) / float64(max(1, n.childShares)))
		n.Usage += child.Usage
	}
	n.Usage = max(n.Usage, 1)
}

// Nodes lists the tree, each node before its children.
func (t *Tree) Nodes() (nodes []*Node) {
	t.Root.each(func(n *Node) { nodes = append(nodes, n) })
	return nodes
}
