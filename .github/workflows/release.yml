# A version's tag makes a draft release. docs/releasing.md has the steps around it.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    # The agent needs the glibc that it was built with, or a later one.
    container: rust:1.95-bookworm
    timeout-minutes: 120
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check that the tag is the version
        run: grep --line-regexp --fixed-strings "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - name: Fetch the earlier versions
        if: vars.EARLIER_SITE != ''
        env:
          EARLIER_SITE: ${{ vars.EARLIER_SITE }}
        run: |
          mkdir "$RUNNER_TEMP/earlier"
          curl --fail --location --silent --show-error "$EARLIER_SITE" | tar -xz -C "$RUNNER_TEMP/earlier"
          echo "EARLIER=$RUNNER_TEMP/earlier" >>"$GITHUB_ENV"
      - name: Build
        env:
          DEB_MAINTAINER: ${{ vars.DEB_MAINTAINER }}
        run: |
          git config --global --add safe.directory "$PWD"
          make dist
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: target/dist
          compression-level: 0

  # A job of its own, so that no dependency's build script runs beside the key.
  sign:
    needs: build
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      contents: write
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - name: Sign
        env:
          PRIVATE_KEY: ${{ secrets.SIGNING_PRIVATE_KEY }}
        run: |
          gpg --batch --import <<<"$PRIVATE_KEY"
          packaging/sign dist "$(gpg --list-secret-keys --with-colons | awk -F: '$1 == "fpr" && !seen++ { print $10 }')"
      - name: Make the draft
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          tar -czf site.tar.gz -C dist apt mirror
          tar -czf provider-docs.tar.gz -C dist/provider docs
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes \
            dist/cli/* dist/provider/terraform-* dist/apt/pvehatch.asc site.tar.gz provider-docs.tar.gz
