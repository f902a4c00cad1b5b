package sshconfig

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Host is how the configuration says to reach one host.
type Host struct {
	Name, User, Port string
	Network          string // tcp, tcp4 or tcp6
	ConnectTimeout   time.Duration

	IdentityFiles    []string
	CertificateFiles []string
	IdentitiesOnly   bool
	AgentSocket      string
	MayPrompt        bool

	KeyName         string // what known_hosts calls it, if not Name and Port
	UserKnownHosts  []string
	OtherKnownHosts []string
	KeysCommand     []string // prints further lines of known_hosts
	KeysElsewhere   bool     // OpenSSH may know a key that we do not find
	AcceptNew       bool
	HashKnownHosts  bool
	MinRSABits      int

	Ciphers, MACs, KeyExchanges, HostKeyAlgorithms, KeyAlgorithms Algorithms

	Proxied  bool
	Doubtful bool // OpenSSH may find other values than these
	// Obstacle says why only OpenSSH can do as configured, if that is so.
	Obstacle string
}

// handled is the keywords that Host reflects.
const handled = " hostname user port addressfamily connecttimeout identityfile certificatefile identitiesonly identityagent" +
	" batchmode hostkeyalias userknownhostsfile globalknownhostsfile stricthostkeychecking hashknownhosts requiredrsasize" +
	" ciphers macs kexalgorithms hostkeyalgorithms pubkeyacceptedalgorithms pubkeyacceptedkeytypes" +
	" pubkeyauthentication preferredauthentications controlpath knownhostscommand verifyhostkeydns "

// harmless is the keywords that do not bear on a login by public key that runs
// one command. If that login fails, OpenSSH gets to try its other methods.
const harmless = " addkeystoagent casignaturealgorithms challengeresponseauthentication checkhostip clearallforwardings" +
	" compression connectionattempts controlmaster controlpersist dynamicforward enableescapecommandline enablesshkeysign" +
	" escapechar exitonforwardfailure fingerprinthash forwardagent forwardx11 forwardx11timeout forwardx11trusted gatewayports" +
	" gssapiauthentication gssapikexalgorithms gssapikeyexchange gssapitrustdns" +
	" hostbasedacceptedalgorithms hostbasedauthentication hostbasedkeytypes ignoreunknown ipqos kbdinteractiveauthentication" +
	" localforward loglevel numberofpasswordprompts obscurekeystroketiming passwordauthentication protocol remotecommand" +
	" remoteforward requesttty sendenv serveralivecountmax serveraliveinterval streamlocalbindunlink tcpkeepalive" +
	" updatehostkeys usekeychain visualhostkey warnweakcrypto xauthlocation "

func among(list, keyword string) bool { return strings.Contains(list, " "+keyword+" ") }

// For evaluates the configuration for a host. A login or port that is given wins.
func (c *Config) For(alias, login string, port int) Host {
	e := &evaluation{Config: c, alias: alias, values: map[string][]string{}}
	if login != "" {
		e.values["user"] = []string{login}
	}
	if port != 0 {
		e.values["port"] = []string{strconv.Itoa(port)}
	}
	e.run()

	seconds, _ := strconv.Atoi(e.value("connecttimeout"))
	h := Host{
		Name: e.hostName(), User: e.user(), Port: cmp.Or(e.value("port"), "22"), ConnectTimeout: time.Duration(seconds) * time.Second,
		Network:        "tcp" + map[string]string{"inet": "4", "inet6": "6"}[e.value("addressfamily")],
		IdentitiesOnly: e.is("identitiesonly", "yes"), MayPrompt: !e.is("batchmode", "yes"),
		KeyName: strings.ToLower(e.value("hostkeyalias")), HashKnownHosts: e.is("hashknownhosts", "yes"),
		AcceptNew: e.is("stricthostkeychecking", "no", "off", "false", "accept-new"),
		Ciphers:   Algorithms(e.value("ciphers")), MACs: Algorithms(e.value("macs")),
		KeyExchanges: Algorithms(e.value("kexalgorithms")), HostKeyAlgorithms: Algorithms(e.value("hostkeyalgorithms")),
		KeyAlgorithms: Algorithms(cmp.Or(e.value("pubkeyacceptedalgorithms"), e.value("pubkeyacceptedkeytypes"))),
		Doubtful:      len(e.doubtful) > 0 || e.broken != nil,
	}
	h.KeysCommand = e.keysCommand(&h)
	h.KeysElsewhere = h.KeysCommand != nil || e.isOn("verifyhostkeydns")
	h.Proxied = e.isOn("proxyjump") || e.isOn("proxycommand") || len(e.doubtful) > 0
	h.MinRSABits, _ = strconv.Atoi(e.value("requiredrsasize"))
	h.IdentityFiles = e.paths(&h, "identityfile", "~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519")
	h.CertificateFiles = e.paths(&h, "certificatefile")
	h.UserKnownHosts = e.paths(&h, "userknownhostsfile", "~/.ssh/known_hosts", "~/.ssh/known_hosts2")
	h.OtherKnownHosts = e.paths(&h, "globalknownhostsfile", "/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2")
	if agent := e.value("identityagent"); agent == "" || agent == "SSH_AUTH_SOCK" {
		h.AgentSocket = os.Getenv("SSH_AUTH_SOCK")
	} else {
		h.AgentSocket = strings.Join(e.paths(&h, "identityagent"), "")
	}
	h.Obstacle = cmp.Or(e.obstacle(&h), h.Obstacle)
	return h
}

// keysCommand also takes the proxy that FreeIPA sets up with an older SSSD. That only
// fetches the host's keys before it connects, and prints them if asked.
func (e *evaluation) keysCommand(h *Host) []string {
	if proxy := e.values["proxycommand"]; proxy != nil && filepath.Base(proxy[0]) == "sss_ssh_knownhostsproxy" &&
		slices.Equal(proxy[1:], []string{"-p", "%p", "%h"}) && !e.isOn("knownhostscommand") {
		delete(e.values, "proxycommand")
		return []string{proxy[0], "--pubkey", "-p", h.Port, h.Name}
	}
	if !e.isOn("knownhostscommand") {
		return nil
	}
	return e.paths(h, "knownhostscommand")
}

// knownAs is the host's name in known_hosts.
func (h *Host) knownAs() string {
	if h.KeyName != "" || h.Port == "22" {
		return cmp.Or(h.KeyName, h.Name)
	}
	return "[" + h.Name + "]:" + h.Port
}

func (e *evaluation) is(keyword string, values ...string) bool {
	return slices.Contains(values, strings.ToLower(e.value(keyword)))
}

func (e *evaluation) isOn(keyword string) bool { return !e.is(keyword, "", "no", "none") }

func (e *evaluation) obstacle(h *Host) string {
	if e.broken != nil {
		return e.broken.Error()
	}
	for _, keyword := range e.doubtful {
		if !among(harmless, keyword) {
			return fmt.Sprintf("%s depends on a Match that only ssh can decide", keyword)
		}
	}
	for _, keyword := range slices.Sorted(maps.Keys(e.values)) {
		if !among(handled, keyword) && !among(harmless, keyword) && e.isOn(keyword) {
			return "ssh_config sets " + keyword
		}
	}
	if e.is("pubkeyauthentication", "no") || !strings.Contains(cmp.Or(e.value("preferredauthentications"), "publickey"), "publickey") {
		return "ssh_config turns public keys off"
	}
	// A master connection may be all that spares the user a second factor. If
	// we cannot tell its name, a refused login still goes on to ssh.
	for _, path := range e.paths(&Host{Name: h.Name, User: h.User, Port: h.Port}, "controlpath") {
		if _, err := os.Stat(path); err == nil {
			return "a master connection is open"
		}
	}
	return ""
}

// paths expands ~, ${NAME} and % tokens. An unknown token becomes h's obstacle.
func (e *evaluation) paths(h *Host, keyword string, defaults ...string) (paths []string) {
	values := e.values[keyword]
	if values == nil {
		values = defaults
	}
	for _, value := range values {
		if strings.EqualFold(value, "none") {
			continue
		}
		if strings.Contains(value, "${") || keyword == "identityagent" {
			value = os.ExpandEnv(value)
		}
		if value = e.expandHome(value); strings.Contains(value, "%") {
			value = strings.NewReplacer("%%", "%", "%d", e.home, "%H", h.knownAs(), "%h", h.Name, "%n", e.alias, "%p", h.Port, "%r", h.User,
				"%u", e.localUser, "%i", strconv.Itoa(os.Getuid()), "%k", cmp.Or(h.KeyName, e.alias), "%", "\x00").Replace(value)
		}
		if strings.Contains(value, "\x00") || strings.HasPrefix(value, "~") {
			h.Obstacle = "only ssh can expand " + keyword
		}
		paths = append(paths, value)
	}
	return paths
}

// Algorithms is a list as ssh_config gives it, empty for the default.
type Algorithms string

// Filter returns those of our algorithms that the list allows, in our order.
func (a Algorithms) Filter(ours []string) []string {
	if a == "" || a[0] == '+' || a[0] == '^' {
		return ours
	}
	list, excludes := strings.CutPrefix(string(a), "-")
	patterns := strings.Split(list, ",")
	return slices.DeleteFunc(slices.Clone(ours), func(name string) bool { return matchList(patterns, name) == excludes })
}
