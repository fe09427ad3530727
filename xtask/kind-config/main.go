// Command kind-config checks kind configurations against kind's own types. kind itself reads one only
// once it has found a container engine.
package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"

	"go.yaml.in/yaml/v3"
	"sigs.k8s.io/kind/pkg/apis/config/v1alpha4"
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "Usage: kind-config FILE")
		os.Exit(2)
	}
	text, err := os.ReadFile(os.Args[1])
	if err == nil {
		err = check(text)
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", os.Args[1], err)
		os.Exit(1)
	}
}

// check decodes as strictly as kind does. Of kind's further rules, which are internal, it repeats those on roles.
func check(text []byte) error {
	var cluster v1alpha4.Cluster
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(&cluster); err != nil {
		return err
	}
	if cluster.Kind != "Cluster" || cluster.APIVersion != "kind.x-k8s.io/v1alpha4" {
		return fmt.Errorf("%q of %q is not a Cluster of kind.x-k8s.io/v1alpha4", cluster.Kind, cluster.APIVersion)
	}
	v1alpha4.SetDefaultsCluster(&cluster)
	hasControlPlane := false
	for _, node := range cluster.Nodes {
		switch node.Role {
		case v1alpha4.ControlPlaneRole:
			hasControlPlane = true
		case v1alpha4.WorkerRole:
		default:
			return fmt.Errorf("%q is not a node's role", node.Role)
		}
	}
	if !hasControlPlane {
		return errors.New("no node is a control-plane")
	}
	return nil
}
