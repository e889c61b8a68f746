apiVersion: v2
name: convsvc
description: A conversion webhook for multi-version CRDs that never hangs and loses nothing
type: application
version: 0.2.0
appVersion: 0.2.0
# matchLabelKeys and unhealthyPodEvictionPolicy are on by default from 1.27.
kubeVersion: ">=1.27.0-0"
keywords: [crd, conversion, webhook]
