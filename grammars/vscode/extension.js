const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = () => {
  const server = { command: workspace.getConfiguration("netc").get("path"), args: ["lsp"] };
  client = new LanguageClient("netc", server, {
    documentSelector: [{ language: "netc" }],
    synchronize: { fileEvents: workspace.createFileSystemWatcher("**/*.net") },
  });
  return client.start();
};

exports.deactivate = () => client?.stop();
