name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yaml

  release:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write  # The release and its files.
      packages: write  # The image and the chart.
      id-token: write  # Signing the provenance.
      attestations: write
    env:
      TAG: ${{ github.ref_name }}
      HOST: ${{ vars.REGISTRY_HOST }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"
      - name: Log in to the registry
        env:
          TOKEN: ${{ github.token }}
        # buildah, Helm and the attest action all read Docker's login.
        run: |
          : "${HOST:?set the repository variable REGISTRY_HOST to the container registry of GitHub}"
          docker login "$HOST" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          echo "REGISTRY=$HOST/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_ENV"
      - name: Install buildah, and an emulator for Arm
        run: |
          sudo apt-get update
          sudo apt-get install --yes buildah qemu-user-static
      - name: Build everything, and push the image and the chart
        id: publish
        run: |
          make publish
          echo "digest=$(cat build/image-digest)" >>"$GITHUB_OUTPUT"
      - name: Attest the image
        uses: actions/attest@1e69f48acb82d1966a394da916b4c1698aa569d6 # v4.2.2
        with:
          subject-name: ${{ env.REGISTRY }}/convsvc
          subject-digest: ${{ steps.publish.outputs.digest }}
          push-to-registry: true
          create-storage-record: false  # Only an organization can have one.
      - name: Attest the wheel, the source archive and the chart
        uses: actions/attest@1e69f48acb82d1966a394da916b4c1698aa569d6 # v4.2.2
        with:
          subject-path: dist/*
      - name: Make the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release create "$TAG" dist/* --verify-tag --title "$TAG" --notes \
            "The image is \`$REGISTRY/convsvc:${TAG#v}\`, and the chart \`oci://$REGISTRY/charts/convsvc\`.
          Read the [changelog]($GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$TAG/CHANGELOG.md) before you upgrade."
