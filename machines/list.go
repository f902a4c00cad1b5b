package machines

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
)

var errTooManyHosts = fmt.Errorf("more than %d hosts", MaxHosts)

// ErrEmpty continues the name of a file or list.
var ErrEmpty = errors.New("names no host")

// List is hosts in the order that ranks fill them.
type List []Host

// ReadFile reads a machines file.
func ReadFile(path string) (List, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the machines file: %w", err)
	}
	defer file.Close()
	return Parse(path, file)
}

// Parse reads the text of a machines file. The name is for messages.
func Parse(name string, r io.Reader) (List, error) {
	var b listBuilder
	if err := EachEntry(name, r, b.add); err != nil {
		return nil, err
	}
	return b.finish(name)
}

// ParseList reads entries that are separated by commas, as in "a,b:2".
func ParseList(text string) (List, error) {
	var b listBuilder
	for _, entry := range splitOutsideBrackets(text, ',') {
		if entry == "" {
			continue
		}
		if err := b.add(entry); err != nil {
			return nil, err
		}
	}
	return b.finish("the host list")
}

// fact is something that a host has only one of, however many lines name it.
type fact struct{ host, what string }

type listBuilder struct {
	list   List
	stated map[fact]string
}

func (b *listBuilder) add(entry string) error {
	hosts, err := parseEntry(entry)
	if err != nil {
		return err
	}
	if len(b.list)+len(hosts) > MaxHosts {
		return errTooManyHosts
	}
	for _, host := range hosts {
		if err := cmp.Or(b.state(host.Name, "netnames", host.NetName), b.state(host.Name, "bindings", host.Binding)); err != nil {
			return err
		}
	}
	b.list = append(b.list, hosts...)
	return nil
}

func (b *listBuilder) state(host, what, value string) error {
	if value == "" {
		return nil
	}
	if b.stated == nil {
		b.stated = map[fact]string{}
	}
	key := fact{strings.ToLower(host), what}
	if earlier, ok := b.stated[key]; ok && !strings.EqualFold(earlier, value) {
		return fmt.Errorf("%s has two %s, %s and %s", host, what, earlier, value)
	}
	b.stated[key] = value
	return nil
}

func (b *listBuilder) finish(source string) (List, error) {
	if len(b.list) == 0 {
		return nil, fmt.Errorf("%s %w", source, ErrEmpty)
	}
	if !slices.ContainsFunc(b.list, func(h Host) bool { return h.Slots > 0 }) {
		return nil, fmt.Errorf("every host in %s has 0 slots", source)
	}
	return b.list, nil
}

// Complete returns the list with what file says of its hosts filled in: slots,
// login, netname, port and binding. What the list says itself stands.
func (l List) Complete(file List) List {
	known := make(map[string]Host, len(file))
	for _, host := range file {
		key := strings.ToLower(host.Name)
		if earlier, ok := known[key]; ok {
			host.Slots += earlier.Slots
			host.MaxSlots += earlier.MaxSlots
			host.Counted = true
			host.inherit(earlier)
		}
		known[key] = host
	}
	completed := slices.Clone(l)
	for i := range completed {
		host := &completed[i]
		if described, ok := known[strings.ToLower(host.Name)]; ok {
			host.inherit(described)
			host.MaxSlots = cmp.Or(host.MaxSlots, described.MaxSlots)
			if !host.Counted {
				host.Slots, host.Counted = described.Slots, described.Counted
			}
		}
	}
	return completed
}

func (h *Host) inherit(from Host) {
	h.Login = cmp.Or(h.Login, from.Login)
	h.NetName = cmp.Or(h.NetName, from.NetName)
	h.Binding = cmp.Or(h.Binding, from.Binding)
	h.Port = cmp.Or(h.Port, from.Port)
}
