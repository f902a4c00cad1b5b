package transport

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"sync"

	"gompiexec/launcher/process"
	"gompiexec/launcher/wire"
)

// A host of our own platform runs this very build as its agent. Any other runs the same
// edition, built for it: the one beside our binary, or its own.

// platforms has what uname -sm says, for each architecture that we are built for.
var platforms = [...]struct{ arch, name string }{{"amd64", "Linux x86_64"}, {"arm64", "Linux aarch64"}}

// build is a program that can be an agent.
type build struct {
	platform string
	path     string // on this host
	content  string // the file to send
	id       string // its name in a cache
}

// Build identifies this program.
func Build() string { return ownBuild().id }

// Edition is equal for builds of the same source.
var Edition = sync.OnceValue(func() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				return fmt.Sprintf("%s-%.12s", wire.Version, setting.Value)
			}
		}
	}
	return wire.Version
})

var ownBuild = sync.OnceValue(func() build {
	b := build{content: process.Self, id: identify(process.Self)}
	b.path, _ = os.Executable()
	for _, p := range platforms {
		if p.arch == runtime.GOARCH {
			b.platform = p.name
		}
	}
	return b
})

// otherBuilds returns those that are beside our binary.
var otherBuilds = sync.OnceValue(func() (builds []build) {
	for _, p := range platforms {
		path := siblingPath(p.arch)
		if _, err := os.Stat(path); err == nil && p.arch != runtime.GOARCH {
			builds = append(builds, build{p.name, path, path, identify(path)})
		}
	}
	return builds
})

func siblingPath(arch string) string {
	return filepath.Join(filepath.Dir(ownBuild().path), "gompiexec-linux-"+arch)
}

// identify reads only the start of a Go binary, which holds a hash of the whole. Hashing
// all of it would slow every agent.
func identify(path string) string {
	hash := sha256.New()
	if file, err := os.Open(path); err == nil {
		defer file.Close()
		_, _ = io.CopyN(hash, file, 32<<10)
	}
	return hex.EncodeToString(hash.Sum(nil)[:12])
}

// buildFor returns the build to send to a host of another platform.
func buildFor(platform string) (build, error) {
	for _, b := range otherBuilds() {
		if b.platform == platform {
			return b, nil
		}
	}
	hint := "gompiexec is made for Linux on x86_64 and aarch64"
	for _, p := range platforms {
		if p.name == platform {
			hint = fmt.Sprintf("install it there, or put that build here as %s, as make install and the packages do", siblingPath(p.arch))
		}
	}
	return build{}, fmt.Errorf("it runs %s, and has no gompiexec %s on its PATH\nhint: %s", platform, Edition(), hint)
}
