package transport

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"gompiexec/launcher/process"
)

// These scripts are for /bin/sh, but must first pass through the user's login
// shell, whichever that is, inside single quotes. So each is one line without
// a single quote, ! or backslash. None holds any text of the user's.

// AgentOption makes this program an agent. A build or an edition follows, and then a mode.
const AgentOption = "--internal-agent"

// marker starts the lines that are ours. Start-up files may print anything else.
const marker = "gompiexec-says:"

// cacheDirs is where a host keeps builds. Its home may be missing, read-only or noexec.
var cacheDirs = [...]string{
	`"${XDG_CACHE_HOME:-$HOME/.cache}/gompiexec"`, `"/tmp/gompiexec-cache-${USER:-$LOGNAME}"`, `"/var/tmp/gompiexec-cache-${USER:-$LOGNAME}"`,
	`"/dev/shm/gompiexec-cache-${USER:-$LOGNAME}"`,
}

// ownedFunction tests that a file is the user's, and no link.
const ownedFunction = `own() { if [ -h "$1" ]; then return 1; fi; [ -O "$1" ]; }; `

// startScript gives a script that starts an agent in a mode, or else fails.
type startScript func(mode string) string

// onOurPlatform is the one to try first, as it needs no process to ask for the platform.
func onOurPlatform(mode string) string {
	return ownedFunction + ownBuild().run(Build()+" "+mode) + "exit 1"
}

func onAnyPlatform(mode string) string {
	arguments := Edition() + " " + mode
	script := ownedFunction + fmt.Sprintf(`case $(uname -sm) in "%s") %s exit 1;; `, ownBuild().platform, ownBuild().run(Build()+" "+mode))
	for _, b := range otherBuilds() {
		script += fmt.Sprintf(`"%s") %s;; `, b.platform, strings.TrimSuffix(b.run(arguments), "; "))
	}
	return script + fmt.Sprintf("esac; command -v gompiexec >/dev/null && exec gompiexec %s %s; exit 1", AgentOption, arguments)
}

// withOurFileLimit is needed because an agent can give ranks only the limit on files
// that it was started with.
func withOurFileLimit(script string) string {
	return fmt.Sprintf("ulimit -Sn %d 2>/dev/null || ulimit -Sn $(ulimit -Hn); %s", process.OpenFileLimit(), script)
}

// run returns commands that run the build from a cache, or else from the path that it has here.
func (b build) run(arguments string) string {
	arguments = AgentOption + " " + arguments
	script := fmt.Sprintf(`for d in %s; do own "$d" && own "$d/%s" && [ -x "$d/%[2]s" ] && exec "$d/%[2]s" %s; done; `,
		strings.Join(cacheDirs[:], " "), b.id, arguments)
	if b.path == "" || strings.ContainsFunc(b.path, func(r rune) bool { return r < ' ' || r > '~' || strings.ContainsRune("'\"$`\\!", r) }) {
		return script
	}
	if dirs, exposed := exposedDirs(); exposed {
		for _, path := range append(dirs, b.path) {
			script += fmt.Sprintf(`own "%s" && `, path)
		}
	}
	return script + fmt.Sprintf(`[ -x "%s" ] && exec "%[1]s" %s; `, b.path, arguments)
}

// exposedDirs reports whether our binary is below a directory such as /tmp, where anyone
// could plant one on another host, and returns the directories between.
var exposedDirs = sync.OnceValues(func() (dirs []string, exposed bool) {
	var below []string
	for dir := filepath.Dir(ownBuild().path); ; dir = filepath.Dir(dir) {
		if info, err := os.Stat(dir); err != nil || info.Mode()&0o002 != 0 {
			dirs, exposed = slices.Clip(below), true
		}
		if dir == filepath.Dir(dir) {
			return dirs, exposed
		}
		below = append(below, dir)
	}
})

// installScript says the host's platform and, if the build is for that, copies its stdin
// into a cache. The file appears whole or not at all. It never replaces a good copy, which
// on NFS would crash the agents that run from it.
func installScript(b build, dir string, size int64) string {
	return ownedFunction + fmt.Sprintf(`p=$(uname -sm); echo; echo "%[1]s $p"; `+
		`[ "$p" = "%[2]s" ] || { cat >/dev/null; echo "%[1]s passed"; exit; }; `+
		`umask 077; d=%[3]s; f="$d/%[4]s"; t="$f.%[5]s.$$.$(uname -n)"; mkdir -p "$d" || exit 1; `+
		`own "$d" || { echo "$d is a link or belongs to another user" >&2; exit 1; }; `+
		`chmod 700 "$d" && cat >"$t" && [ $(wc -c <"$t") -eq %[6]d ] && chmod 700 "$t" && `+
		`{ [ -x "$t" ] || { echo "programs cannot run from $d" >&2; false; }; } && `+
		`{ ln "$t" "$f" 2>/dev/null || { own "$f" && [ -x "$f" ] && cmp -s "$t" "$f"; } || mv -f "$t" "$f"; } && echo "%[1]s installed"; `+
		`s=$?; rm -f "$t"; exit $s`,
		marker, b.platform, dir, b.id, rand.Text()[:8], size)
}

// forLoginShell wraps a script into a command for sh, csh, fish and the rest.
func forLoginShell(script string) string { return "exec /bin/sh -c '" + script + "'" }
