package transport

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"

	"gompiexec/launcher/process"
)

// These scripts are for /bin/sh, but must first pass through the user's login
// shell, whichever that is, inside single quotes. So each is one line without
// a single quote, ! or backslash. None holds any text of the user's.

// AgentOption makes this program an agent. A build and a mode follow.
const AgentOption = "--internal-agent"

// marker starts the lines that are ours. Start-up files may print anything else.
const marker = "gompiexec-says:"

// Build identifies this program. The start of a Go binary holds a hash of the
// whole, and hashing all of it would slow every agent.
var Build = sync.OnceValue(func() string {
	hash := sha256.New()
	if file, err := os.Open(process.Self); err == nil {
		defer file.Close()
		_, _ = io.CopyN(hash, file, 32<<10)
	}
	return hex.EncodeToString(hash.Sum(nil)[:12])
})

// cacheDirs is where a host keeps builds. Its home may be missing or read-only.
var cacheDirs = [...]string{`"${XDG_CACHE_HOME:-$HOME/.cache}/gompiexec"`, `"/tmp/gompiexec-cache-${USER:-$LOGNAME}"`}

// Sh has no test for "is not a link" without a !.
const ownedFunction = `own() { if [ -h "$1" ]; then return 1; fi; [ -O "$1" ]; }; `

// startScript runs a cached agent, or else the one at our own path.
func startScript(mode string) string {
	arguments := fmt.Sprintf("%s %s %s", AgentOption, Build(), mode)
	// An agent can give ranks only the limit on files that it was started with.
	script := fmt.Sprintf("ulimit -Sn %d 2>/dev/null || ulimit -Sn $(ulimit -Hn); ", process.OpenFileLimit()) + ownedFunction +
		fmt.Sprintf(`for d in %s; do own "$d" && own "$d/%s" && [ -x "$d/%[2]s" ] && exec "$d/%[2]s" %s; done; `,
			strings.Join(cacheDirs[:], " "), Build(), arguments)
	if path, test := samePath(); path != "" {
		script += fmt.Sprintf(`%s[ -x "%s" ] && exec "%[2]s" %s; `, test, path, arguments)
	}
	return script + "exit 1"
}

// samePath returns our path, if a script can hold it, and the tests that it must
// pass first: below a directory such as /tmp, anyone could have planted it.
var samePath = sync.OnceValues(func() (path, test string) {
	path, err := os.Executable()
	if err != nil || strings.ContainsFunc(path, func(r rune) bool { return r < ' ' || r > '~' || strings.ContainsRune("'\"$`\\!", r) }) {
		return "", ""
	}
	var below string
	for dir := path; dir != "/"; {
		below += fmt.Sprintf(`own "%s" && `, dir)
		dir = filepath.Dir(dir)
		if info, err := os.Stat(dir); err != nil || info.Mode()&0o002 != 0 {
			test = below
		}
	}
	return path, test
})

// platform is this build's, as uname -sm gives it.
var platform = "Linux " + map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH]

// installScript says the host's platform, and copies its stdin into a cache.
// The file appears whole or not at all. It never replaces a good copy, which on
// NFS would crash the agents that run from it.
func installScript(dir string, size int64) string {
	return ownedFunction + fmt.Sprintf(`p=$(uname -sm); echo; echo "%[1]s $p"; [ "$p" = "%[2]s" ] || exit 1; `+
		`umask 077; d=%[3]s; f="$d/%[4]s"; t="$f.%[5]s.$$.$(uname -n)"; mkdir -p "$d" || exit 1; `+
		`own "$d" || { echo "$d is a link or belongs to another user" >&2; exit 1; }; `+
		`chmod 700 "$d" && cat >"$t" && [ $(wc -c <"$t") -eq %[6]d ] && chmod 700 "$t" && `+
		`{ [ -x "$t" ] || { echo "programs cannot run from $d" >&2; false; }; } && `+
		`{ ln "$t" "$f" 2>/dev/null || { own "$f" && [ -x "$f" ] && cmp -s "$t" "$f"; } || mv -f "$t" "$f"; } && echo "%[1]s installed"; `+
		`s=$?; rm -f "$t"; exit $s`,
		marker, platform, dir, Build(), rand.Text()[:8], size)
}

// forLoginShell wraps a script into a command for sh, csh, fish and the rest.
func forLoginShell(script string) string { return "exec /bin/sh -c '" + script + "'" }
