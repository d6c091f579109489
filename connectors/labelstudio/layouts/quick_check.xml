<View className="question">
  <Header value="$form.name{row}"/>
  <Choices name="reply{row}" toName="image" value="$form.replies{row}" choice="single" showInline="true"/>
</View>
<View className="meaning"><Header value="$form.meaning{row}"/></View>
